"""The commands of single sign-on: a person's `login`, `token` and `logout`, and the operator's `people`.

Only `people` imports the gateway, since Claude Code waits for `token` to start.
"""
