groups:
  - name: fraud-model
    rules:
      # A finding already allows for chance, so this needs no threshold.
      - alert: ModelGotWorse
        expr: streameval_finding
        for: 5m
        annotations:
          summary: "{{ $labels.key }} moved by {{ $value | printf \"%.3f\" }} ({{ or $labels.value \"all rows\" }}){{ with $labels.model_version }} in version {{ . }}{{ end }}."
      - alert: NothingTested
        expr: absent(streameval_findings)
        for: 1d
        annotations:
          summary: "There are too few labelled rows to look for findings, or the monitor is down."
      # The gauge is NaN, and so does not fire, where a window has too few rows to tell drift from chance.
      - alert: ScoresDrifted
        expr: streameval_drift_psi > 0.25
        for: 5m
        annotations:
          summary: "The last window's scores have a PSI of {{ $value }} against the reference."
      - alert: LabelsLag
        expr: streameval_join_newest_prediction_seconds - streameval_join_newest_label_seconds > 2 * 86400
        for: 1h
        annotations:
          summary: "The newest label is {{ $value | humanizeDuration }} older than the newest prediction."
      # Deleting rows lowers these counts, which increase() would take for a restart and so for a rise.
      # They are of the whole monitor, and every version of the model repeats them.
      - alert: RowsCameLate
        expr: max without (model_version) (delta(streameval_join_late_total[1h])) > 0
        annotations:
          summary: "Rows came after their panes were compacted or evicted, and do not count. They may be a replay."
      - alert: RowsInConflict
        expr: max without (model_version) (delta(streameval_join_conflicts_total[1h])) > 0
        annotations:
          summary: "Predictions differed from stored ones with the same id and time, and were set apart."
