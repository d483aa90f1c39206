# Scrapes hosts that run the systemd unit. Copy the job and the rules into your own configuration.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: collector
    static_configs:
      - targets: [localhost:9783]
