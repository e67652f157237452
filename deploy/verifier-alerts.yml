# Prometheus alert rules for `--metrics`. Add this file to `rule_files`, and give each scrape job
# a name that starts with "verifier".
groups:
  - name: verifier
    rules:
      - record: instance:verifier:reject_ratio15m
        # Absent below 50 verdicts, where the ratio is too noisy to compare.
        expr: |
          sum by (job, instance) (increase(verifier_decisions_total{decision="reject"}[15m]))
            / (sum by (job, instance) (increase(verifier_decisions_total[15m])) >= 50)

      - alert: VerifierRejectRateShiftAfterFlash
        # Within an hour of a model change, against the six hours before that hour.
        expr: |
          abs(instance:verifier:reject_ratio15m - avg_over_time(instance:verifier:reject_ratio15m[6h] offset 1h)) > 0.1
            and on (job, instance) (verifier_model_info unless verifier_model_info offset 1h)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The reject rate moved by over 10 points after a model change. Consider `verifier flash --rollback`.

      - alert: VerifierHighRejectRate
        expr: instance:verifier:reject_ratio15m > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 60% of hypotheses are rejected. Check the reasons by context.

      - alert: VerifierDown
        expr: up{job=~"verifier.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon or a hook does not respond.

      - alert: VerifierCannotServe
        expr: verifier_model_info == 0 or verifier_broken_grammars > 0 or verifier_line_open == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: There is no model, a grammar does not compile or a serial line is closed. See `verifier status`.

      - alert: VerifierCorruptSlot
        expr: verifier_slot_damaged == 1
        labels: {severity: warning}
        annotations:
          summary: A model slot is corrupt. Flash the model again.

      - alert: VerifierRequestsFailing
        expr: |
          sum by (job, instance) (rate(verifier_failures_total[5m]))
            > 0.02 * sum by (job, instance) (rate(verifier_decisions_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of requests get no verdict. See the failures in `verifier status`.

      - alert: VerifierHighLatency
        expr: histogram_quantile(0.99, rate(verifier_verdict_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The 99th percentile of verdict latency is over 100 ms.

      - alert: VerifierHookErrors
        expr: increase(verifier_hook_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A PBX hook keeps failing to obtain a verdict. See its log.
