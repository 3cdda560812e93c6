# Prometheus alert rules. Set the thresholds to what your users will bear.
groups:
  - name: taskyard
    rules:
      - alert: TaskyardDown
        expr: up{job="taskyard"} == 0 or taskyard_database_up == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} is down, or cannot use its database"

      - alert: TaskyardHasNoLeader
        # A change of leader takes seconds. Until there is one, no call is answered and nothing starts.
        expr: max by (job) (taskyard_leader) == 0
        for: 1m
        annotations:
          summary: "No node of {{ $labels.job }} leads; see the nodes' logs"

      - alert: TaskyardQueueIsBehind
        expr: >
          max by (queue) (taskyard_oldest_queued_age_seconds) > 900
          unless max by (queue) (taskyard_queue_paused) == 1
        for: 5m
        annotations:
          summary: "A task has been queued in {{ $labels.queue }} for {{ $value | humanizeDuration }}"

      - alert: TaskyardNoWorker
        expr: max by (queue) (taskyard_unserved_tasks) > 0
        for: 5m
        annotations:
          summary: "{{ $value }} tasks in {{ $labels.queue }} are of a kind that no worker runs"

      - alert: TaskyardTasksAreFailing
        expr: >
          sum by (queue) (rate(taskyard_finished_total{state="failed"}[15m]))
          / sum by (queue) (rate(taskyard_finished_total[15m])) > 0.05
        for: 10m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks in {{ $labels.queue }} fail"

      - alert: TaskyardScheduleIsBlocked
        # The wait lets through a frequent schedule that skips a firing now and then.
        expr: max by (schedule) (taskyard_schedule_blocked) == 1
        for: 15m
        annotations:
          summary: "{{ $labels.schedule }} does not fire; `taskyard schedule get {{ $labels.schedule }}` says why"

      - alert: TaskyardScheduleIsStale
        # For daily schedules. It leaves out those that are paused or have never succeeded.
        expr: >
          time() - max by (schedule) (taskyard_schedule_last_success_timestamp_seconds > 0) > 26 * 3600
          and max by (schedule) (taskyard_schedule_next_timestamp_seconds) > 0
        annotations:
          summary: "{{ $labels.schedule }} last succeeded {{ $value | humanizeDuration }} ago"

      - alert: TaskyardRefusesSubmits
        expr: sum by (reason) (rate(taskyard_refusals_total{reason=~"QUEUE_FULL|OVERLOADED"}[5m])) > 0
        for: 15m
        annotations:
          summary: "Callers keep being told {{ $labels.reason }}"

      - alert: TaskyardIntakeIsDown
        expr: max by (source) (taskyard_intake_up) == 0
        for: 5m
        annotations:
          summary: "No node can read {{ $labels.source }}"

      - alert: TaskyardIntakeHasBadItems
        expr: sum by (source) (increase(taskyard_intake_items_total{outcome="set_aside"}[1h])) > 0
        annotations:
          summary: "Items from {{ $labels.source }} were set aside"
