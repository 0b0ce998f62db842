"""From stored evidence to scores, findings and verdicts. It needs no torch and draws nothing."""
