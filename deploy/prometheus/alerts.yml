# Alerts for Strongroom's brokers. docs/on-call.md says what to do about each.
# The scrape job's name must contain "strongroom".
groups:
  - name: strongroom
    rules:
      - alert: StrongroomBrokerDown
        expr: up{job=~".*strongroom.*"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Broker {{ $labels.instance }} does not answer. Its enclaves move to another broker, if there is one."

      # Leases last 5 minutes by default and are renewed halfway, so this must fire well within 2.5.
      - alert: StrongroomNoBroker
        expr: |
          (max by (job) (up{job=~".*strongroom.*"}) unless on (job) strongroom_broker_store_up == 1)
            or absent(up{job=~".*strongroom.*"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No broker can give a lease. Enclaves lose their secrets as their leases end."

      - alert: StrongroomStoreDown
        expr: strongroom_broker_store_up == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Broker {{ $labels.instance }} cannot use its store. Its log says why."

      - alert: StrongroomReloadFailed
        expr: strongroom_broker_reload_failed == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Broker {{ $labels.instance }} refused its new configuration, so a removed owner may still get in."

      - alert: StrongroomRestoreOnHold
        expr: max by (job) (strongroom_broker_restored_deployments) > 0
        labels:
          severity: critical
        annotations:
          summary: "Deployments on hold after a restore: {{ $value }}. They get no secrets until `strongroom resume`."

      - alert: StrongroomEnclavesGone
        expr: |
          sum by (job) (strongroom_broker_enclaves) == 0
            and sum by (job) (max_over_time(strongroom_broker_enclaves[1h])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No enclave is connected, though some were within the hour."

      - alert: StrongroomBrokerNearlyFull
        expr: strongroom_broker_enclaves / strongroom_broker_enclaves_limit > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Broker {{ $labels.instance }} has over 90% of the enclaves that it may have."

      # A refused enclave tries again every few seconds, so a real problem keeps the counter rising.
      - alert: StrongroomEvidenceRefused
        expr: sum by (job, check) (increase(strongroom_broker_refusals_total{check!~"key_service|restored|store"}[3m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Machines keep being refused by check {{ $labels.check }}. `strongroom status` says why."

      - alert: StrongroomKeyServiceDown
        expr: sum by (job) (increase(strongroom_broker_refusals_total{check="key_service"}[2m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Evidence cannot be judged without a certificate or revocation list from AMD's key service."

      - alert: StrongroomAdmissionSlow
        expr: histogram_quantile(0.9, sum by (job, le) (rate(strongroom_broker_admission_seconds_bucket[10m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One admission in ten takes more than a second."

      # Brokers that share a store each report all of its requests.
      - alert: StrongroomApprovalsWaiting
        expr: max by (job) (strongroom_broker_approvals_waiting) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Requests that wait for approval: {{ $value }}. `strongroom status` shows them."

      - alert: StrongroomWebhookFailing
        expr: |
          sum by (job, webhook) (increase(strongroom_broker_webhook_failures_total[10m])) > 0
            unless sum by (job, webhook) (increase(strongroom_broker_webhook_deliveries_total[10m])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Webhook {{ $labels.webhook }} takes no notices, so its people are not told of requests."
