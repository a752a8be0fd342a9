"""What single sign-on stores: people, and their terminals' logins.

It may import what the rest of `accounts` may.
"""
