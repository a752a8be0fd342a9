// Where a stream's requests go, and what they carry: to a gateway, or to an application's own routes.

import { throwNetworkError } from "./errors.js";
import { throwUnreachable } from "./unreachable.js";

function readURL(given, name, meaning) {
  if (given == null) throw new TypeError(`${name} is missing; give ${meaning}`);
  const url = new URL(given, globalThis.location?.href);
  if (!/^https?:$/.test(url.protocol)) throw new TypeError(`${name} must start with http:// or https://`);
  return url;
}

export function gatewayRoutes(baseURL) {
  const url = readURL(baseURL, "baseURL", "the address of a Tailrace gateway");
  const root = url.origin + url.pathname.replace(/(\/v1)?\/*$/, "");
  return {
    start: `${root}/v1/messages`,
    stream: (id, action = "") => `${root}/tailrace/v1/streams/${encodeURIComponent(id)}${action}`,
    headers: { "anthropic-version": "2023-06-01" },
    notResumable: `${root} sent no resumable stream; baseURL must be a Tailrace gateway's`,
    throwUnreachable: (cause, fetch, signal) => throwUnreachable(cause, root, fetch, signal),
  };
}

export function backendRoutes(given) {
  const { origin, pathname, search } = readURL(given, "url", "the address of the route that starts an answer");
  const root = origin + pathname.replace(/\/+$/, "");
  return {
    start: origin + pathname + search,
    stream: (id, action = "") => `${root}/${encodeURIComponent(id)}${action}${search}`,
    headers: {},
    notResumable: `${root} sent no resumable stream; the backend must ask a gateway for one, and pass it on`,
    throwUnreachable: (cause) => throwNetworkError(cause, `the server at ${origin} cannot be reached`),
  };
}
