// The two clients, which check their options and start or attach to streams.

import { StreamRequests } from "./requests.js";
import { backendRoutes, gatewayRoutes } from "./routes.js";
import { MessageStream } from "./stream.js";

function randomKey() {
  // Pages that are served over plain HTTP have no crypto.randomUUID.
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
}

function withTimes(options) {
  const { silenceTimeout = 45_000, retryDelay = 250, giveUpAfter = 600_000 } = options;
  if (!(silenceTimeout > 0 && retryDelay > 0 && giveUpAfter >= 0)) {
    throw new TypeError("silenceTimeout and retryDelay must be above 0, and giveUpAfter 0 or more, in milliseconds");
  }
  return { ...options, silenceTimeout, retryDelay, giveUpAfter };
}

function newStream(clientOptions, streamOptions, id, startRequest) {
  const { rewind, endUser, signal, onState, onRetry } = streamOptions ?? {};
  const options = { ...clientOptions, rewind: rewind ?? clientOptions.rewind, endUser: endUser ?? clientOptions.endUser };
  return new MessageStream(new StreamRequests(options, id, startRequest), options, { signal, onState, onRetry });
}

function addTags(headers, tags) {
  const pairs = Object.entries(tags).filter(([, value]) => value != null);
  for (const pair of pairs) headers.append("tailrace-tags", pair.map(encodeURIComponent).join("="));
}

function startStream(clientOptions, request, options) {
  const { recovery, idempotencyKey = randomKey() } = options ?? {};
  const headers = new Headers(options?.headers);
  if (recovery) headers.set("tailrace-recovery", recovery);
  addTags(headers, { ...clientOptions.tags, ...options?.tags });
  headers.set("content-type", "application/json");
  headers.set("tailrace-resumable", "true");
  headers.set("idempotency-key", idempotencyKey);
  // The body is serialised once, because a repeat with the same idempotency key must have the same bytes.
  return newStream(clientOptions, options, null, { headers, body: JSON.stringify(request) });
}

function attachStream(clientOptions, id, options) {
  if (!id || typeof id !== "string") throw new TypeError("attach() needs the id of a stream");
  // A user who is not signed in must not reach every stream.
  const namesNobody = options && "endUser" in options ? (options.endUser ?? "") === "" : clientOptions.endUser === "";
  if (namesNobody) throw new TypeError("endUser names nobody");
  return newStream(clientOptions, options, id);
}

export class Client {
  #options;

  constructor(options) {
    const { baseURL, apiKey, token } = options ?? {};
    const routes = gatewayRoutes(baseURL);
    if (token == null ? !apiKey : apiKey != null || typeof token !== "function") {
      throw new TypeError("give either apiKey, or a token function that asks your backend for a token");
    }
    this.#options = withTimes({ ...options, routes });
  }

  stream(request, options) {
    return startStream(this.#options, { ...request, stream: true }, options);
  }

  attach(id, options) {
    return attachStream(this.#options, id, options);
  }
}

export class BackendClient {
  #options;

  constructor(options) {
    const routes = backendRoutes(options?.url);
    if (options.apiKey != null || options.token != null) {
      throw new TypeError("a BackendClient takes no apiKey or token; your backend knows its user by cookies or headers");
    }
    this.#options = withTimes({ ...options, routes });
  }

  stream(body, options) {
    return startStream(this.#options, body, options);
  }

  attach(id, options) {
    return attachStream(this.#options, id, options);
  }
}
