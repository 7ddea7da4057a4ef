# promtool test rules dashboards/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a tool stops while its agent goes on
    interval: 1m
    input_series:
      - series: loopsight_decisions_total{job="shop", instance="a", gen_ai_agent_name="support"}
        values: 0+10x180
      # It stops at two hours.
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="support", gen_ai_tool_name="find_order", loopsight_gate="executed"}
        values: 0+2x120 240x59
      # Quiet: it goes on, through a restart.
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="support", gen_ai_tool_name="steady", loopsight_gate="executed"}
        values: 0+2x140 0+2x39
      # Quiet: too rare to be missed in half an hour.
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="support", gen_ai_tool_name="rare", loopsight_gate="executed"}
        values: 0x30 1x30 2x118
      # Quiet: a new worker has called it once.
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="support", gen_ai_tool_name="moved", loopsight_gate="executed"}
        values: 0+2x120 240x59
      - series: loopsight_tool_gates_total{job="shop", instance="b", gen_ai_agent_name="support", gen_ai_tool_name="moved", loopsight_gate="executed"}
        values: _x145 1x35
      # Quiet: this agent's traffic has stopped too.
      - series: loopsight_decisions_total{job="shop", instance="a", gen_ai_agent_name="idle"}
        values: 0+10x120 1200x59
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="idle", gen_ai_tool_name="find_order", loopsight_gate="executed"}
        values: 0+2x120 240x59
    alert_rule_test:
      - {alertname: LoopsightToolStopped, eval_time: 140m, exp_alerts: []}
      - alertname: LoopsightToolStopped
        eval_time: 160m
        exp_alerts: &stopped
          - exp_labels: {severity: critical, job: shop, gen_ai_agent_name: support, gen_ai_tool_name: find_order}
            exp_annotations:
              summary: find_order has not run for 30 minutes, though its agent is busy.
              action: >-
                See in the Tool gates panel which gate it now fails. Then save a recent trace as
                OTLP JSON and run: loopsight why find_order trace.json

  - name: a tool's series vanish, as when a release no longer registers it
    interval: 1m
    input_series:
      - series: loopsight_decisions_total{job="shop", instance="a", gen_ai_agent_name="support"}
        values: 0+10x120 0+10x59
      - series: loopsight_tool_gates_total{job="shop", instance="a", gen_ai_agent_name="support", gen_ai_tool_name="find_order", loopsight_gate="executed"}
        values: 0+2x120 stale
    alert_rule_test:
      - {alertname: LoopsightToolStopped, eval_time: 160m, exp_alerts: *stopped}

  - name: the very first leak fires, for an agent without a name too
    interval: 1m
    input_series:
      - series: loopsight_findings_total{job="shop", instance="a", loopsight_cause="call-in-text"}
        values: _x20 1x25 _x9 stale 1x30 2x10
      - series: loopsight_findings_total{job="other", instance="a", loopsight_cause="refused"}
        values: 0+1x90
    alert_rule_test:
      - {alertname: LoopsightCallsLeakAsText, eval_time: 19m, exp_alerts: []}
      - alertname: LoopsightCallsLeakAsText
        eval_time: 22m
        exp_alerts: &leak
          - exp_labels: {severity: warning, job: shop, loopsight_cause: call-in-text}
            exp_annotations:
              summary: The model writes tool calls as text, so they reach users and never run.
              action: >-
                Check whether the model, its chat template or the server's tool parser has changed.
                To name the parser, save a trace whose loopsight.run.causes holds call-in-text and
                run: loopsight check trace.json
      - {alertname: LoopsightCallsLeakAsText, eval_time: 40m, exp_alerts: []}
      # Scrapes failed for ten minutes, and the old leak is not taken for a new one.
      - {alertname: LoopsightCallsLeakAsText, eval_time: 69m, exp_alerts: []}
      - {alertname: LoopsightCallsLeakAsText, eval_time: 90m, exp_alerts: *leak}

  - name: loops fire by their share of the runs, summed over workers
    interval: 1m
    input_series:
      - series: loopsight_runs_total{job="shop", instance="a", gen_ai_agent_name="support"}
        values: 0+15x40
      - series: loopsight_runs_total{job="shop", instance="b", gen_ai_agent_name="support"}
        values: 0+15x40
      - series: loopsight_findings_total{job="shop", instance="a", gen_ai_agent_name="support", loopsight_cause="repeated-call"}
        values: 0+1x40
      - series: loopsight_findings_total{job="shop", instance="b", gen_ai_agent_name="support", loopsight_cause="repeated-call"}
        values: 0+1x40
      # Quiet: one run in thirty.
      - series: loopsight_findings_total{job="shop", instance="a", gen_ai_agent_name="support", loopsight_cause="step-limit"}
        values: 0+1x40
      # Quiet: polling repeats a call on purpose, and is only info.
      - series: loopsight_runs_total{job="shop", instance="a", gen_ai_agent_name="poller"}
        values: 0+1x40
      - series: loopsight_findings_total{job="shop", instance="a", gen_ai_agent_name="poller", loopsight_cause="repeated-call", loopsight_severity="info"}
        values: 0+1x40
      # Quiet: a large share, but only two.
      - series: loopsight_runs_total{job="shop", instance="a", gen_ai_agent_name="small"}
        values: _x20 4x20
      - series: loopsight_findings_total{job="shop", instance="a", gen_ai_agent_name="small", loopsight_cause="repeated-call"}
        values: _x20 2x20
    alert_rule_test:
      - {alertname: LoopsightAgentLoops, eval_time: 3m, exp_alerts: []}
      - alertname: LoopsightAgentLoops
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, gen_ai_agent_name: support, loopsight_cause: repeated-call}
            exp_annotations:
              summary: "More than 5% of runs go round in circles: repeated-call."
              action: >-
                Cap the spend with ModelCallLimitMiddleware. To see which call repeats, save a trace
                whose loopsight.run.causes holds repeated-call and run: loopsight show trace.json

  - name: a tool fires when many of its calls fail
    interval: 1m
    input_series:
      - series: loopsight_tool_calls_total{job="shop", instance="a", gen_ai_tool_name="refund", loopsight_tool_status="ok"}
        values: 0+2x40
      - series: loopsight_tool_calls_total{job="shop", instance="a", gen_ai_tool_name="refund", loopsight_tool_status="error"}
        values: _x10 1+1x30
      # Quiet: one call in ten fails, and blocked calls are not failures.
      - series: loopsight_tool_calls_total{job="shop", instance="a", gen_ai_tool_name="find_order", loopsight_tool_status="blocked"}
        values: 0+9x40
      - series: loopsight_tool_calls_total{job="shop", instance="a", gen_ai_tool_name="find_order", loopsight_tool_status="error"}
        values: 0+1x40
      # Quiet: every call failed, but there were four.
      - series: loopsight_tool_calls_total{job="shop", instance="a", gen_ai_tool_name="rare", loopsight_tool_status="error"}
        values: _x20 4x20
    alert_rule_test:
      - {alertname: LoopsightToolFails, eval_time: 12m, exp_alerts: []}
      - alertname: LoopsightToolFails
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, gen_ai_tool_name: refund}
            exp_annotations:
              summary: More than 20% of the calls to refund fail.
              action: >-
                Check the service behind the tool; _OTHER stands for names that the model made up.
                To tell a broken tool from bad arguments, save a trace with a failed execute_tool
                span and run: loopsight check trace.json

  - name: the first dropped event fires
    interval: 1m
    input_series:
      - series: loopsight_telemetry_dropped_total{job="shop", instance="a", loopsight_source="StoreExporter"}
        values: _x10 1x40
      - series: loopsight_telemetry_dropped_total{job="shop", instance="b", loopsight_source="StoreExporter"}
        values: 0x50
    alert_rule_test:
      - {alertname: LoopsightTelemetryDropped, eval_time: 9m, exp_alerts: []}
      - alertname: LoopsightTelemetryDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a, loopsight_source: StoreExporter}
            exp_annotations:
              summary: StoreExporter is losing telemetry. Agents are unaffected.
              action: >-
                Read the warning from the loopsight logger on a; it names the fault. Check the disk
                and the backend that this exporter writes to.
      - {alertname: LoopsightTelemetryDropped, eval_time: 30m, exp_alerts: []}
