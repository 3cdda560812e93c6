// A caller and a worker that have only the generated stubs.
package app

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "example.com/app/taskyard/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const config = "[tokens.app]\nsecret = 'sesame'\nroles = ['submit', 'read', 'work']"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server, and returns a context that carries its token and a connection to it.
func serve(t *testing.T) (context.Context, *grpc.ClientConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	server := exec.CommandContext(ctx, os.Getenv("TASKYARD_BINARY"),
		"serve", "--config", "taskyard.toml", "--listen", "127.0.0.1:0", "--log", "warn")
	server.Dir, server.Env, server.Stderr = t.TempDir(), []string{}, os.Stderr
	check(t, os.WriteFile(filepath.Join(server.Dir, "taskyard.toml"), []byte(config), 0o600))
	stdout, err := server.StdoutPipe()
	check(t, err)
	check(t, server.Start())
	t.Cleanup(func() {
		cancel()
		_ = server.Wait() // It reports the kill.
	})

	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	address := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	check(t, err)
	t.Cleanup(func() { connection.Close() })
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer sesame"), connection
}

func text(value string) *pb.Payload {
	return &pb.Payload{Body: &pb.Payload_Text{Text: value}}
}

// until reads a stream up to the first message that is wanted.
func until[M any](t *testing.T, receive func() (M, error), wanted func(M) bool) M {
	t.Helper()
	for {
		message, err := receive()
		check(t, err)
		if wanted(message) {
			return message
		}
	}
}

func TestACallerFollowsATaskThatAWorkerRuns(t *testing.T) {
	ctx, connection := serve(t)
	tasks, workers := pb.NewTaskServiceClient(connection), pb.NewWorkerServiceClient(connection)
	spec := &pb.TaskSpec{Id: "a", Kind: "shout", Payload: text("hello")}
	watch, err := tasks.SubmitAndWatch(ctx, &pb.SubmitAndWatchRequest{Task: spec})
	check(t, err)

	work, err := workers.Work(ctx)
	check(t, err)
	hello := &pb.Hello{WorkerId: "a-go-worker", Kinds: []string{"shout"}, Slots: 1}
	check(t, work.Send(&pb.WorkRequest{Hello: hello}))
	assigned := until(t, work.Recv, func(it *pb.WorkResponse) bool { return len(it.Assignments) > 0 })
	attempt := assigned.Assignments[0]
	report := func(report *pb.Report) {
		report.AttemptId = attempt.AttemptId
		check(t, work.Send(&pb.WorkRequest{Reports: []*pb.Report{report}}))
	}

	report(&pb.Report{Progress: &pb.Progress{Done: 1, Total: 2}})
	until(t, watch.Recv, func(it *pb.SubmitAndWatchResponse) bool { return it.Task.Progress.GetDone() == 1 })

	upload, err := workers.Upload(ctx)
	check(t, err)
	check(t, upload.Send(&pb.UploadRequest{AttemptId: attempt.AttemptId, Name: "f", Data: []byte("kept")}))
	_, err = upload.CloseAndRecv()
	check(t, err)
	shouted := text(strings.ToUpper(attempt.Payload.GetText()))
	report(&pb.Report{Outcome: &pb.Report_Result{Result: shouted}})
	until(t, work.Recv, func(it *pb.WorkResponse) bool { return len(it.Settled) > 0 })

	last := until(t, watch.Recv, func(it *pb.SubmitAndWatchResponse) bool { return it.Task.EndTime != nil })
	if last.Task.State != pb.State_STATE_SUCCEEDED || last.Task.GetResult().GetText() != "HELLO" {
		t.Fatalf("the task ended as %v", last.Task)
	}
	if _, err := watch.Recv(); err != io.EOF {
		t.Fatalf("the watch did not end: %v", err)
	}
	download, err := tasks.Download(ctx, &pb.DownloadRequest{Id: "a", Name: "f"})
	check(t, err)
	until(t, download.Recv, func(it *pb.DownloadResponse) bool { return string(it.Data) == "kept" })
}

func TestAnErrorHasItsReason(t *testing.T) {
	ctx, connection := serve(t)
	_, err := pb.NewTaskServiceClient(connection).Get(ctx, &pb.GetRequest{Id: "nope"})
	for _, detail := range status.Convert(err).Details() {
		info, _ := detail.(*errdetails.ErrorInfo)
		if status.Code(err) == codes.NotFound && info.GetReason() == "TASK_NOT_FOUND" {
			return
		}
	}
	t.Fatalf("the error is %v", err)
}
