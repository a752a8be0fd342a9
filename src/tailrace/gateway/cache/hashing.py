"""Short hashes that say nothing of a text to someone who lacks the key."""

import hashlib

import stringzilla

DIGEST_SIZE = 8


class Hasher:
    """A keyed hash reads about 1 GB a second, so it is given only the result of a seeded hash that reads 50.

    If a new version changed that hash, its nodes would find none of the others' fingerprints, and so report no miss.
    """

    def __init__(self, secret: bytes, seat_id: int) -> None:
        self.seat_id, self._secret = seat_id, secret
        keys = hashlib.blake2b(b"%d" % seat_id, key=secret).digest()
        self._keyed = hashlib.blake2b(key=keys[:32], digest_size=DIGEST_SIZE)
        self.seed = int.from_bytes(keys[32:40])
        self.tag = keys[40:48].hex().encode()
        """Letters and digits that no caller can know."""

    def __reduce__(self) -> tuple[type["Hasher"], tuple[bytes, int]]:
        return Hasher, (self._secret, self.seat_id)

    def digest(self, data: bytes | memoryview) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(stringzilla.hash(data, self.seed).to_bytes(8))
        return keyed.digest()
