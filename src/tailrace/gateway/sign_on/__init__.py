"""Single sign-on: the OpenID Connect provider, what its groups give a person, and checking people with it again.

Only `provider` and `sealing` need the `sso` extra, and `service` imports them once sign-on is set up.
Within the gateway it may import `admin` and the layers beside and below it.
"""
