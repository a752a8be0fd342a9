// The Tailrace client, for browsers and Node 20. The types are in tailrace.d.ts.
// The gateway serves its modules joined into one file, by the rule in tailrace/gateway/http/es_modules.py.

export { assemble } from "./assembler.js";
export { BackendClient, Client } from "./client.js";
export { APIConnectionError, APIError, IncompleteStream, ProtocolError, StreamError } from "./errors.js";
export { SSEDecoder } from "./sse.js";
