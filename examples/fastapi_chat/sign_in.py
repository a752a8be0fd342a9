"""A stand-in for your own sign-in. The rest of the app needs only `User`, the signed-in user's id."""

from secrets import compare_digest
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Request

OWNER = "owner"
PASSWORDS = {"ann": "demo", "bob": "demo", OWNER: "demo"}

router = APIRouter(prefix="/session")


async def signed_in_user(request: Request) -> str:
    if (user := request.session.get("user")) not in PASSWORDS:
        raise HTTPException(401, "Sign in first.")
    return str(user)


User = Annotated[str, Depends(signed_in_user)]


@router.get("")
async def show(user: User) -> dict[str, str]:
    return {"user": user}


@router.post("")
async def sign_in(request: Request, name: Annotated[str, Body()], password: Annotated[str, Body()]) -> dict[str, str]:
    user = name.strip().lower()
    if user not in PASSWORDS or not compare_digest(password.encode(errors="replace"), PASSWORDS[user].encode()):
        raise HTTPException(401, "The name or the password is wrong.")
    request.session["user"] = user
    return {"user": user}


@router.delete("", status_code=204)
async def sign_out(request: Request) -> None:
    request.session.clear()
