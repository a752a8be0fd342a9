"""Which upstreams can take a request."""

from collections.abc import Sequence

from tailrace.platforms.betas import without_betas
from tailrace.platforms.call import COUNT_TOKENS, Call
from tailrace.platforms.features import Feature, features_in
from tailrace.platforms.upstream import Upstream
from tailrace.protocol.api_error import APIError
from tailrace.protocol.models import is_among
from tailrace.protocol.request import RequestBody
from tailrace.text import one_line

_LONGEST_ID = 2048
_STATE = {Feature.FILES, Feature.CODE_EXECUTION}

_Gap = tuple[int, str]


def able_among(upstreams: Sequence[Upstream], call: Call, body: RequestBody | None, *, stateful: bool) -> list[str]:
    """Their names, in order. If there is none, raises an APIError that says what each lacks."""
    if stateful:
        # Every turn must find the same account, whatever else it asks for.
        upstreams = [min(upstreams, key=lambda upstream: bool(upstream.lacks & _STATE))]
    gaps = [(upstream, _gap(upstream, call, body)) for upstream in upstreams]
    if able := [upstream for upstream, gap in gaps if not gap]:
        # What we know of a cloud's models is no reason to refuse a request that has nowhere else to go.
        likely = [upstream for upstream in able if not (body and upstream.may_lack(body.model))]
        return [upstream.name for upstream in likely or able]
    reasons = [(gap[0], f'"{upstream.name}" {gap[1]}') for upstream, gap in gaps if gap]
    # Claude Code answers a 404 by trying an older model, so that is the last choice.
    status = min((status for status, _ in reasons), key=lambda status: status == 404)
    rule = ", which must stay where its thread, container or files are" if stateful else ""
    raise APIError.new(status, f"No upstream can take this request{rule}: {'; '.join(why for _, why in reasons)}.")


def _gap(upstream: Upstream, call: Call, body: RequestBody | None) -> _Gap | None:
    route = upstream.route
    if body is None:
        return None if route.lists_models else (404, "has no list of models")
    if call.path == COUNT_TOKENS and not route.counts_tokens:
        return 404, "does not count tokens"
    if upstream.only_models and not is_among(body.model, upstream.only_models):
        return 404, f"does not have the model {one_line(body.model, 200)}"
    if route.cloud and not (body.model.strip(".") and len(body.model) <= _LONGEST_ID):
        return 400, "takes no such name for a model"
    if upstream.geo and upstream.model_id(body.model) == body.model and "/" in body.model:
        return 400, f"keeps to the geography {upstream.geo}, and so takes no ARN from a caller"
    if route.max_megabytes and len(body.data) > route.max_megabytes * 2**20:
        return 413, f"takes at most {route.max_megabytes} MB"
    if upstream.lacks:
        _, sent, _ = without_betas(upstream.drop_betas, call, body)
        if missing := sorted(upstream.lacks.intersection(features_in(sent or body))):
            return 400, f"lacks {' and '.join(missing)}"
    return None
