"""The commands of single sign-on: a person's `login`, `token` and `logout`, and the operator's `people`.

Only `people` imports the gateway. Claude Code waits for `token`, so that imports httpx2 only when it renews the key.
"""
