groups:
  - name: fraud-model
    rules:
      # A finding already allows for chance, so this needs no threshold.
      - alert: ModelGotWorse
        expr: streameval_finding
        for: 5m
        annotations:
          summary: "{{ $labels.key }} moved by {{ $value | printf \"%.3f\" }} ({{ or $labels.value \"all rows\" }})."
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
      - alert: RowsCameLate
        expr: increase(streameval_join_late_total[1h]) > 0
        annotations:
          summary: "Rows came after their panes had settled, and were not counted. They may be a replay."
