global:
  scrape_interval: 1m # The service refreshes its metrics once a minute.
  evaluation_interval: 1m
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: fraud-model
    authorization:
      credentials_file: streameval.token # Holds the service's STREAMEVAL_TOKEN.
    static_configs:
      - targets: ["127.0.0.1:8000"]
