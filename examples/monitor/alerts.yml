groups:
  - name: fraud-model
    rules:
      # An incident already allows for chance and does not flap. Acknowledging it ends this alert.
      - alert: ModelIncident
        expr: streameval_incident == 1
        annotations:
          summary: "Incident {{ $labels.incident }}: {{ $labels.kind }} ({{ $labels.key }}, {{ or $labels.value \"all rows\" }}){{ with $labels.model_version }} in version {{ . }}{{ end }}."
      - alert: MonitorDown
        expr: absent(streameval_open_incidents)
        for: 5m
        annotations:
          summary: "The monitor's service or its database does not answer."
      - alert: MonitorStuck
        expr: streameval_worker_age_seconds > 600
        annotations:
          summary: "The monitor's step {{ $labels.step }} has not succeeded for {{ $value | humanizeDuration }}."
      - alert: NothingTested
        expr: absent(streameval_findings)
        for: 1d
        annotations:
          summary: "There are too few rows to look for findings."
      # An incident takes up to two windows to open. Set this to the longest pause that your traffic has.
      - alert: PredictionsStopped
        expr: min without (model_version) (streameval_newest_prediction_age_seconds) > 6 * 3600
        annotations:
          summary: "The newest prediction is {{ $value | humanizeDuration }} old."
      # The gauge is NaN, and so does not fire, where a window has too few rows to tell drift from chance.
      - alert: ScoresDrifted
        expr: streameval_drift_psi > 0.25
        for: 5m
        annotations:
          summary: "The last window's scores have a PSI of {{ $value }} against the reference."
      # These counts are of the whole monitor, and every version of the model repeats them.
      - alert: RowsCameLate
        expr: max without (model_version) (delta(streameval_join_late[1h])) > 0
        annotations:
          summary: "Rows came after their panes were compacted or evicted, and do not count. They may be a replay."
      - alert: RowsInConflict
        expr: max without (model_version) (delta(streameval_join_conflicts[1h])) > 0
        annotations:
          summary: "Predictions differed from stored ones with the same id and time, and were set apart."
