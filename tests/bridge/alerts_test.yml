# The reject rate goes from 10% to 40% after two hours. Only `flashed` and `steady` change model.
rule_files: [../../deploy/verifier-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'verifier_model_info{instance="flashed",model="a"}', values: 1x120 stale}
      - {series: 'verifier_model_info{instance="flashed",model="b"}', values: _x121 1x60}
      - {series: 'verifier_decisions_total{instance="flashed",decision="reject"}', values: 0+1x120 124+4x60}
      - {series: 'verifier_decisions_total{instance="flashed",decision="accept"}', values: 0+9x120 1086+6x60}
      - {series: 'verifier_model_info{instance="unchanged",model="a"}', values: 1x181}
      - {series: 'verifier_decisions_total{instance="unchanged",decision="reject"}', values: 0+1x120 124+4x60}
      - {series: 'verifier_decisions_total{instance="unchanged",decision="accept"}', values: 0+9x120 1086+6x60}
      - {series: 'verifier_model_info{instance="steady",model="a"}', values: 1x120 stale}
      - {series: 'verifier_model_info{instance="steady",model="b"}', values: _x121 1x60}
      - {series: 'verifier_decisions_total{instance="steady",decision="reject"}', values: 0+1x181}
      - {series: 'verifier_decisions_total{instance="steady",decision="accept"}', values: 0+9x181}
    alert_rule_test:
      - {eval_time: 115m, alertname: VerifierRejectRateShiftAfterFlash, exp_alerts: []}
      - eval_time: 140m
        alertname: VerifierRejectRateShiftAfterFlash
        exp_alerts:
          - exp_labels: {instance: flashed, severity: critical}
            exp_annotations:
              summary: The reject rate moved by over 10 points after a model change. Consider `verifier flash --rollback`.
