version: v2
plugins:
  - local: protoc-gen-go
    out: .
  - local: protoc-gen-go-grpc
    out: .
