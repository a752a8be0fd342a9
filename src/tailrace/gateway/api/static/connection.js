// The connection for one attempt at a request.

import { apiError, connectionError, retryableErrors, throwNetworkError } from "./errors.js";
import { parseObject } from "./json.js";
import { listen, startTimer } from "./waiting.js";

/** It is aborted when `closeSignal` is, when the browser goes offline, and when nothing arrives for too long. */
export class Connection {
  #controller = new AbortController();
  #silenceTimeout;
  #listenerRemovers;
  signal = this.#controller.signal;

  constructor(closeSignal, silenceTimeout) {
    closeSignal?.throwIfAborted();
    this.#silenceTimeout = silenceTimeout;
    this.#listenerRemovers = [
      listen(closeSignal, "abort", () => this.close(closeSignal.reason)),
      // After a change of network the socket is probably dead, but it would report no error.
      listen(globalThis, "offline", () => this.close(connectionError("the network went away"))),
    ];
  }

  /** The silence timeout runs only during this wait, so a slow reader is never mistaken for a dead connection. */
  async wait(promise) {
    const silence = () => this.close(connectionError(`nothing came for ${this.#silenceTimeout} ms`));
    const timer = startTimer(silence, this.#silenceTimeout);
    let removeListener;
    try {
      return await new Promise((resolve, reject) => {
        if (this.signal.aborted) reject(this.signal.reason);
        removeListener = listen(this.signal, "abort", () => reject(this.signal.reason));
        promise.then(resolve, reject);
      });
    } finally {
      clearTimeout(timer);
      removeListener();
    }
  }

  receive(promise) {
    return this.wait(promise.catch(throwNetworkError));
  }

  async readJSON(response) {
    return parseObject(await this.receive(response.text()));
  }

  async readError(response) {
    const { status, headers } = response;
    // A browser hides a redirect's status. It is usually to a page for signing in.
    const isRedirect = response.type === "opaqueredirect" || (status >= 300 && status < 400);
    const body = isRedirect ? { detail: "the server answered with a redirect" } : await this.readJSON(response);
    // FastAPI puts its message in `detail`, which for an invalid body is a list.
    const detail = body?.detail?.[0]?.msg ?? body?.detail;
    const envelope = !body?.error && typeof detail === "string" ? { error: { message: detail } } : body;
    const error = apiError(envelope, status || 302);
    error.requestId = headers.get("request-id");
    const after = headers.get("retry-after");
    const seconds = /^[\d.]+$/.test(after) ? Number(after) : (Date.parse(after) - Date.now()) / 1000;
    if (seconds >= 0) error.retryAfter = seconds;
    const transient = status === 408 || status === 429 || status >= 500;
    if (transient && headers.get("x-should-retry") !== "false") retryableErrors.add(error);
    return error;
  }

  close(reason) {
    for (const removeListener of this.#listenerRemovers) removeListener();
    this.#controller.abort(reason);
  }
}

export async function* readChunks(response, connection) {
  // Not every browser can iterate over a body.
  const reader = response.body.getReader();
  for (;;) {
    const { done, value } = await connection.receive(reader.read());
    if (done) return;
    yield value;
  }
}
