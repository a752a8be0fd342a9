"""Who is calling the console or the admin API, and the one table of what each role may do."""

from enum import StrEnum

import msgspec

from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.problems import Forbidden


class Role(StrEnum):
    ADMIN = "admin"
    VIEWER = "viewer"
    TEAM_LEAD = "team-lead"
    MEMBER = "member"


class Permission(StrEnum):
    """Each value completes the sentence "A role may …"."""

    READ_REPORTS = "read teams, seats, keys, records and reports"
    READ_AUDIT = "read the audit trail"
    READ_GATEWAY = "read the metrics, the upstreams' state and the overall budget"
    MANAGE_SEATS = "make and change seats and keys"
    MANAGE_TEAMS = "change teams, a seat's team and the overall budget"
    MANAGE_GATEWAY = "reload the settings, prune records, erase end users and pin upstreams"
    MANAGE_ACCESS = "list and change admin tokens and people"
    USE_CAPTURES = "turn on, read and delete captures"
    USE_PLAYGROUND = "use the playground"
    USE_OWN_SEAT = "use a seat of their own"


ROLES_WITH: dict[Permission, tuple[Role, ...]] = {
    Permission.READ_REPORTS: (Role.ADMIN, Role.VIEWER, Role.TEAM_LEAD),
    Permission.READ_AUDIT: (Role.ADMIN, Role.VIEWER, Role.TEAM_LEAD),
    Permission.READ_GATEWAY: (Role.ADMIN, Role.VIEWER),
    Permission.MANAGE_SEATS: (Role.ADMIN, Role.TEAM_LEAD),
    Permission.MANAGE_TEAMS: (Role.ADMIN,),
    Permission.MANAGE_GATEWAY: (Role.ADMIN,),
    Permission.MANAGE_ACCESS: (Role.ADMIN,),
    Permission.USE_CAPTURES: (Role.ADMIN,),
    Permission.USE_PLAYGROUND: (Role.ADMIN,),
    Permission.USE_OWN_SEAT: (Role.MEMBER,),
}
"""A team lead has a permission only within their teams, and a member only for their own seat."""


class Operator(msgspec.Struct, frozen=True):
    """The holder of an admin token, or a person who has signed in.

    Whatever `role` is, someone who leads a team is also a team lead, and someone who has a seat is also a member.
    """

    name: str
    """As the audit trail gives it."""
    role: Role
    team_ids: frozenset[int] = frozenset()
    """The teams that they lead."""
    seat_id: int | None = None

    def may(self, permission: Permission) -> bool:
        return self._scope_if_any(permission) is not None

    def may_manage_seats_of(self, team_id: int | None) -> bool:
        """A viewer who leads a team sees more seats than they may change."""
        return self.may(Permission.MANAGE_SEATS) and self.scope_of(Permission.MANAGE_SEATS).has(team_id)

    def scope_of(self, permission: Permission) -> Scope:
        """Return where they have the permission. Raises Forbidden if that is nowhere."""
        if (scope := self._scope_if_any(permission)) is not None:
            return scope
        if permission is Permission.USE_OWN_SEAT:
            raise Forbidden("you have no seat of your own; a person gets one by signing in with single sign-on")
        raise Forbidden(f"the role {self.role} may not {permission}")

    def _scope_if_any(self, permission: Permission) -> Scope | None:
        roles = ROLES_WITH[permission]
        if self.role in roles and self.role in (Role.ADMIN, Role.VIEWER):
            return EVERYTHING
        if Role.TEAM_LEAD in roles and self.team_ids:
            return Scope(team_ids=self.team_ids)
        if Role.MEMBER in roles and self.seat_id is not None:
            return Scope(seat_id=self.seat_id)
        return None
