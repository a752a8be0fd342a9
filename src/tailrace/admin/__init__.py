"""What the operator can do. The commands and the admin API both call these functions, and every change is audited."""
