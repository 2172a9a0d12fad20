# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one broker of two is down, and then the other's store fails
    interval: 1m
    input_series:
      - series: 'up{job="strongroom", instance="a"}'
        values: 1x4 0x20
      - series: 'up{job="strongroom", instance="b"}'
        values: 1x25
      - series: 'strongroom_broker_store_up{job="strongroom", instance="b"}'
        values: 1x14 0x10
    alert_rule_test:
      - { eval_time: 6m, alertname: StrongroomBrokerDown, exp_alerts: [] }
      - eval_time: 8m
        alertname: StrongroomBrokerDown
        exp_alerts:
          - exp_labels: { job: strongroom, instance: a, severity: warning }
            exp_annotations:
              summary: "Broker a does not answer. Its enclaves move to another broker, if there is one."
      - { eval_time: 14m, alertname: StrongroomNoBroker, exp_alerts: [] }
      - { eval_time: 14m, alertname: StrongroomStoreDown, exp_alerts: [] }
      - eval_time: 17m
        alertname: StrongroomNoBroker
        exp_alerts:
          - exp_labels: { job: strongroom, severity: critical }
            exp_annotations:
              summary: "No broker can give a lease. Enclaves lose their secrets as their leases end."
      - eval_time: 17m
        alertname: StrongroomStoreDown
        exp_alerts:
          - exp_labels: { job: strongroom, instance: b, severity: warning }
            exp_annotations:
              summary: "Broker b cannot use its store. Its log says why."

  - name: Prometheus finds no broker at all
    interval: 1m
    input_series:
      - series: 'up{job="other", instance="a"}'
        values: 0x5
    alert_rule_test:
      - eval_time: 3m
        alertname: StrongroomNoBroker
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No broker can give a lease. Enclaves lose their secrets as their leases end."
      - { eval_time: 3m, alertname: StrongroomBrokerDown, exp_alerts: [] }

  - name: a reload fails, and a restore puts two deployments on hold
    interval: 1m
    input_series:
      - series: 'strongroom_broker_reload_failed{job="strongroom", instance="a"}'
        values: 0x4 1x5
      - series: 'strongroom_broker_restored_deployments{job="strongroom", instance="a"}'
        values: 0x4 2x5
      - series: 'strongroom_broker_restored_deployments{job="strongroom", instance="b"}'
        values: 0x4 2x5
    alert_rule_test:
      - { eval_time: 4m, alertname: StrongroomReloadFailed, exp_alerts: [] }
      - eval_time: 7m
        alertname: StrongroomReloadFailed
        exp_alerts:
          - exp_labels: { job: strongroom, instance: a, severity: warning }
            exp_annotations:
              summary: "Broker a refused its new configuration, so a removed owner may still get in."
      - { eval_time: 4m, alertname: StrongroomRestoreOnHold, exp_alerts: [] }
      - eval_time: 5m
        alertname: StrongroomRestoreOnHold
        exp_alerts:
          - exp_labels: { job: strongroom, severity: critical }
            exp_annotations:
              summary: "Deployments on hold after a restore: 2. They get no secrets until `strongroom resume`."

  - name: enclaves move to another broker, and later leave
    interval: 1m
    input_series:
      - series: 'strongroom_broker_enclaves{job="strongroom", instance="a"}'
        values: 3x4 0x100
      - series: 'strongroom_broker_enclaves{job="strongroom", instance="b"}'
        values: 0x4 3x14 0x85
    alert_rule_test:
      - { eval_time: 15m, alertname: StrongroomEnclavesGone, exp_alerts: [] }
      - eval_time: 26m
        alertname: StrongroomEnclavesGone
        exp_alerts:
          - exp_labels: { job: strongroom, severity: warning }
            exp_annotations:
              summary: "No enclave is connected, though some were within the hour."
      - { eval_time: 100m, alertname: StrongroomEnclavesGone, exp_alerts: [] }

  - name: a broker fills up
    interval: 1m
    input_series:
      - series: 'strongroom_broker_enclaves{job="strongroom", instance="a"}'
        values: 90x14 91x15
      - series: 'strongroom_broker_enclaves_limit{job="strongroom", instance="a"}'
        values: 100x30
    alert_rule_test:
      - { eval_time: 14m, alertname: StrongroomBrokerNearlyFull, exp_alerts: [] }
      - eval_time: 26m
        alertname: StrongroomBrokerNearlyFull
        exp_alerts:
          - exp_labels: { job: strongroom, instance: a, severity: warning }
            exp_annotations:
              summary: "Broker a has over 90% of the enclaves that it may have."

  - name: one refusal passes, and steady ones do not
    interval: 1m
    input_series:
      - series: 'strongroom_broker_refusals_total{job="strongroom", instance="a", check="debug"}'
        values: 1 1 2x20
      - series: 'strongroom_broker_refusals_total{job="strongroom", instance="a", check="tcb_floor"}'
        values: 1x9 20+20x12
      - series: 'strongroom_broker_refusals_total{job="strongroom", instance="a", check="key_service"}'
        values: 1x9 20+20x12
    alert_rule_test:
      - { eval_time: 7m, alertname: StrongroomEvidenceRefused, exp_alerts: [] }
      - eval_time: 16m
        alertname: StrongroomEvidenceRefused
        exp_alerts:
          - exp_labels: { job: strongroom, check: tcb_floor, severity: warning }
            exp_annotations:
              summary: "Machines keep being refused by check tcb_floor. `strongroom status` says why."
      - { eval_time: 9m, alertname: StrongroomKeyServiceDown, exp_alerts: [] }
      - eval_time: 13m
        alertname: StrongroomKeyServiceDown
        exp_alerts:
          - exp_labels: { job: strongroom, severity: critical }
            exp_annotations:
              summary: "Evidence cannot be judged without a certificate or revocation list from AMD's key service."

  - name: admissions become slow
    interval: 1m
    input_series:
      - series: 'strongroom_broker_admission_seconds_bucket{job="strongroom", instance="a", le="1"}'
        values: 0+10x20 200x20
      - series: 'strongroom_broker_admission_seconds_bucket{job="strongroom", instance="a", le="5"}'
        values: 0+10x41
      - series: 'strongroom_broker_admission_seconds_bucket{job="strongroom", instance="a", le="+Inf"}'
        values: 0+10x41
    alert_rule_test:
      - { eval_time: 20m, alertname: StrongroomAdmissionSlow, exp_alerts: [] }
      - eval_time: 35m
        alertname: StrongroomAdmissionSlow
        exp_alerts:
          - exp_labels: { job: strongroom, severity: warning }
            exp_annotations:
              summary: "One admission in ten takes more than a second."

  - name: a request is answered at once, and two others are not
    interval: 1m
    input_series:
      - series: 'strongroom_broker_approvals_waiting{job="strongroom", instance="a"}'
        values: 0 1 0 0 2x5
      - series: 'strongroom_broker_approvals_waiting{job="strongroom", instance="b"}'
        values: 0 1 0 0 2x5
    alert_rule_test:
      - { eval_time: 3m, alertname: StrongroomApprovalsWaiting, exp_alerts: [] }
      - eval_time: 7m
        alertname: StrongroomApprovalsWaiting
        exp_alerts:
          - exp_labels: { job: strongroom, severity: warning }
            exp_annotations:
              summary: "Requests that wait for approval: 2. `strongroom status` shows them."

  - name: one webhook fails once and is retried by another broker, and one fails for good
    interval: 1m
    input_series:
      - series: 'strongroom_broker_webhook_failures_total{job="strongroom", instance="a", webhook="flaky"}'
        values: 0 0 1x8
      - series: 'strongroom_broker_webhook_deliveries_total{job="strongroom", instance="b", webhook="flaky"}'
        values: 0 0 1x8
      - series: 'strongroom_broker_webhook_failures_total{job="strongroom", instance="a", webhook="dead"}'
        values: 0x4 6+1x5
      - series: 'strongroom_broker_webhook_deliveries_total{job="strongroom", instance="a", webhook="dead"}'
        values: 0x10
    alert_rule_test:
      - { eval_time: 4m, alertname: StrongroomWebhookFailing, exp_alerts: [] }
      - eval_time: 8m
        alertname: StrongroomWebhookFailing
        exp_alerts:
          - exp_labels: { job: strongroom, webhook: dead, severity: warning }
            exp_annotations:
              summary: "Webhook dead takes no notices, so its people are not told of requests."
