// The HTTP requests that start, read and cancel one stream, and the credential that they share.

import { ProtocolError, apiError, throwNetworkError } from "./errors.js";

/** Each public method makes one attempt, and leaves retries to its caller. */
export class StreamRequests {
  #options;
  #routes;
  #startRequest;
  #credential;
  // How many requests to start the stream may have reached the gateway without our learning the result.
  #unconfirmedStarts = 0;
  #latestStart;

  constructor(options, id, startRequest) {
    this.id = id;
    this.#options = options;
    this.#routes = options.routes;
    this.#startRequest = startRequest;
    this.#credential = options.apiKey;
  }

  /** Starts the stream if it has no id yet. Returns a response with the events after `lastEventId`. */
  async open(connection, lastEventId) {
    const headers = lastEventId ? { "last-event-id": lastEventId } : {};
    const read = () => this.#fetch(connection, this.#routes.stream(this.id), { headers });
    const response = await this.#sendAuthorized(connection, this.id ? read : () => this.#sendStart(connection));
    const isStream = response.status === 204 || response.headers.get("content-type")?.startsWith("text/event-stream");
    if (this.id && isStream) return response;
    throw new ProtocolError(this.#routes.notResumable);
  }

  /** Returns the stream's outcome. If the stream cannot have started, it calls `preventStart` and sends nothing. */
  async cancel(connection, preventStart) {
    if (!this.id) await this.#latestStart?.catch(() => {});
    if (!this.id && !this.#unconfirmedStarts) {
      preventStart(apiError({ error: { type: "cancelled", message: "the stream was cancelled before it started" } }));
      return "cancelled";
    }
    // Repeating the start is the one way to learn the id of a stream that may be running.
    if (!this.id) await this.open(connection);
    const send = () => this.#fetch(connection, this.#routes.stream(this.id, "/cancel"), { method: "POST" });
    const answer = await connection.readJSON(await this.#sendAuthorized(connection, send));
    if (answer?.outcome) return answer.outcome;
    throw new ProtocolError("the answer to a cancel has no outcome");
  }

  #sendStart(connection) {
    connection.signal.throwIfAborted();
    const sent = this.#fetch(connection, this.#routes.start, { method: "POST", ...this.#startRequest });
    this.#unconfirmedStarts++;
    return (this.#latestStart = sent.then((response) => {
      const { ok, status, headers } = response;
      // A 5xx may come from a proxy while the gateway behind it runs the stream.
      if (status < 500) this.#unconfirmedStarts--;
      if (ok && headers.get("tailrace-resumable") === "true") this.id ??= headers.get("tailrace-request-id");
      return response;
    }));
  }

  async #sendAuthorized(connection, send) {
    if (this.#options.token) this.#credential ??= await this.#newToken(connection);
    let response = await send();
    // Idempotency keys belong to one token, so repeating an unconfirmed start with a new token could cost twice.
    if (response.status === 401 && this.#options.token && (this.id || !this.#unconfirmedStarts)) {
      this.#credential = await this.#newToken(connection);
      response = await send();
    }
    if (!response.ok) throw await connection.readError(response);
    return response;
  }

  async #newToken(connection) {
    const need = this.id ? { scope: ["read", "cancel"], stream: this.id } : { scope: "start" };
    const ask = async () => this.#options.token(need);
    // A TypeError is how fetch reports a network failure.
    const failed = (error) =>
      error instanceof TypeError ? throwNetworkError(error, "the request for a token failed") : Promise.reject(error);
    const given = await connection.wait(ask().catch(failed));
    if (given?.ok === false) throw await connection.readError(given);
    const token = given?.ok ? (await connection.readJSON(given))?.token : given;
    if (token && typeof token === "string") return token;
    throw new TypeError('the token callback must give a string, or a Response whose JSON has a "token"');
  }

  #fetch(connection, url, request) {
    const { rewind, endUser, credentials, fetch = globalThis.fetch } = this.#options;
    const headers = new Headers(this.#routes.headers);
    for (const given of [this.#options.headers, request.headers]) {
      for (const [name, value] of new Headers(given)) headers.set(name, value);
    }
    // The gateway refuses any read of a stream that may rewind unless the read says this too.
    if (rewind) headers.set("tailrace-rewind", "true");
    if (endUser != null && endUser !== "") headers.set("tailrace-end-user", encodeURIComponent(endUser));
    if (this.#credential) headers.set("authorization", `Bearer ${this.#credential}`);
    // Without no-store, a browser makes a second tab wait until the first tab's response has ended.
    const init = { ...request, headers, credentials, signal: connection.signal, cache: "no-store", redirect: "manual" };
    const failed = (cause) => this.#routes.throwUnreachable(cause, fetch, connection.signal);
    return connection.wait(fetch(url, init).catch(failed));
  }
}
