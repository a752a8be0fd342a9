// The client against a scripted server, over real sockets. test_client.py runs this.
import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { test } from "node:test";
import * as script from "./scripted_server.mjs";
import { collect, tailrace } from "./support.mjs";

const { EVENTS, ID, PING, delta, frame, frames, disconnect, hold, ignore, refuse, reply, send } = script;
const { Client } = tailrace;
const REQUEST = { model: "claude-simulated", max_tokens: 10, messages: [{ role: "user", content: "Hi" }] };
const [START, READ, CANCEL] = [
  "POST /v1/messages",
  `GET /tailrace/v1/streams/${ID}`,
  `POST /tailrace/v1/streams/${ID}/cancel`,
];
const WHOLE = send(frames());
const CANCELLED = reply(200, { id: ID, outcome: "cancelled" });
const HELLO = [{ type: "text", text: "Hello, " }];
const NEVER = 3_600_000;

// The events that a page's global object has.
const network = new EventTarget();
globalThis.addEventListener = network.addEventListener.bind(network);
globalThis.removeEventListener = network.removeEventListener.bind(network);

async function setUp(t, steps, options = {}) {
  const server = await script.scriptedServer(t, ...steps);
  const credential = options.token ? {} : { apiKey: "dummy" };
  const client = new Client({ baseURL: server.url, retryDelay: 1, ...credential, ...options });
  return { server, client, lines: () => server.requests.map(({ line }) => line) };
}

function watchedStates() {
  const changes = new EventTarget();
  const seen = [];
  const onState = (state) => changes.dispatchEvent(new Event(state), seen.push(state));
  return { seen, onState, next: (state) => once(changes, state) };
}

function countedTokens() {
  const needs = [];
  return { needs, token: (need) => `token-${needs.push(need)}` };
}

/** Stops the clock, so that only `t.mock.timers.tick` makes a silence. The options skip each wait for a retry. */
function stoppedClock(t) {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  return { onRetry: (_, delay) => t.mock.timers.tick(delay) };
}

const failure = (promise) =>
  promise.then(
    () => assert.fail("it did not fail"),
    (error) => error,
  );

test("a request is sent as a resumable stream, and its events come unchanged and without pings", async (t) => {
  const { server, client } = await setUp(t, [send(PING + frames())], { headers: { "X-App": "a", "x-both": "a" } });
  const stream = client.stream(REQUEST, { recovery: "continue", headers: { "X-Both": "b" } });
  assert.deepEqual([stream.id, stream.state, stream.snapshot()], [null, "connecting", null]);
  assert.deepEqual(await collect(stream), EVENTS);
  assert.deepEqual(await stream.finalMessage(), {
    id: "msg_1",
    content: [{ type: "text", text: "Hello, 世界" }],
    stop_reason: "end_turn",
    usage: { input_tokens: 3, output_tokens: 2 },
  });
  const names = ["authorization", "anthropic-version", "tailrace-resumable", "tailrace-recovery", "x-app", "x-both"];
  assert.deepEqual(names.flatMap(server.header), ["Bearer dummy", "2023-06-01", "true", "continue", "a", "b"]);
  assert.deepEqual(JSON.parse(server.requests[0].body), { ...REQUEST, stream: true });
  assert.deepEqual([stream.id, stream.state], [ID, "closed"]);
});

test("a stream's end user and tags go over its client's, percent-encoded", async (t) => {
  const { server, client } = await setUp(t, [WHOLE, WHOLE], { endUser: 7, tags: { env: "prod", app: "a" } });
  await client.stream(REQUEST).finalMessage();
  await client.stream(REQUEST, { endUser: "Zoë", tags: { app: "b,c" } }).finalMessage();
  assert.deepEqual(server.header("tailrace-end-user"), ["7", "Zo%C3%AB"]);
  assert.deepEqual(server.header("tailrace-tags"), ["env=prod, app=a", "env=prod, app=b%2Cc"]);
});

test("text comes in whole characters", async (t) => {
  const halves = ["a\ud83c", "\udf0a", "\ud83c"].map(delta).map(frame).join("");
  const { client } = await setUp(t, [send(frames(0, 2) + halves + frames(4))]);
  const stream = client.stream(REQUEST);
  assert.deepEqual(await collect(stream.textStream), ["a", "🌊", "\ufffd"]);
  assert.equal((await stream.finalMessage()).content[0].text, "a🌊\ufffd");
});

test("a snapshot holds what was read, and later events leave it alone", async (t) => {
  const stream = (await setUp(t, [WHOLE])).client.stream(REQUEST);
  const snapshots = [];
  for await (const _ of stream.textStream) snapshots.push(stream.snapshot());
  assert.deepEqual([snapshots[0].content, snapshots[0].usage.output_tokens], [HELLO, 1]);
});

const REWIND = { type: "rewind", index: 0, message: { ...EVENTS[0].message, id: "msg_2" } };
const REWOUND_EVENTS = [...EVENTS.slice(0, 3), REWIND, ...EVENTS.slice(1)];
const rewoundFrames = (from, to) => REWOUND_EVENTS.map(frame).slice(from, to).join("");

test("a rewind is yielded once, and the snapshot follows it across reconnects", async (t) => {
  const steps = [disconnect, send(rewoundFrames(0, 3)), send(rewoundFrames(3, 4)), send(rewoundFrames(4))];
  const { server, client } = await setUp(t, steps);
  const stream = client.stream(REQUEST, { rewind: true });
  const [events, snapshots] = [[], []];
  for await (const event of stream) {
    events.push(event);
    snapshots.push(stream.snapshot());
  }
  assert.deepEqual(events, REWOUND_EVENTS);
  assert.deepEqual([snapshots[2].content, snapshots[3]], [HELLO, REWIND.message]);
  const { id, content } = await stream.finalMessage();
  assert.deepEqual([id, content], ["msg_2", [{ type: "text", text: "Hello, 世界" }]]);
  assert.deepEqual(server.header("tailrace-rewind"), ["true", "true", "true", "true"]);
  assert.deepEqual(server.header("last-event-id"), [undefined, undefined, "e2", "e3"]);
});

test("a stream's rewind option overrides the client's, in stream and in attach", async (t) => {
  for (const [ofClient, ofStream, header] of [
    [undefined, undefined, undefined],
    [true, undefined, "true"],
    [undefined, true, "true"],
    [true, false, undefined],
  ]) {
    const { server, client } = await setUp(t, [WHOLE], { rewind: ofClient });
    await client.stream(REQUEST, { rewind: ofStream }).finalMessage();
    await client.attach(ID, { rewind: ofStream }).finalMessage();
    assert.deepEqual(server.header("tailrace-rewind"), [header, header]);
  }
});

test("with rewind on, textStream throws at once and leaves the stream readable", async (t) => {
  const { client } = await setUp(t, [WHOLE], { rewind: true });
  for (const stream of [client.stream(REQUEST), client.attach(ID)]) {
    assert.throws(() => stream.textStream, { name: "TypeError", message: /snapshot\(\)/ });
    assert.deepEqual(await collect(stream), EVENTS);
  }
  assert.deepEqual(await collect(client.stream(REQUEST, { rewind: false }).textStream), ["Hello, ", "世界"]);
});

test("textStream throws at a rewind that only a header asked for, and doubles no text", async (t) => {
  const { client } = await setUp(t, [send(rewoundFrames())], { headers: { "tailrace-rewind": "true" } });
  const texts = client.stream(REQUEST).textStream;
  assert.equal((await texts.next()).value, "Hello, ");
  await assert.rejects(texts.next(), { name: "TypeError", message: /cannot take text back/ });
});

test("a reader resumes after the last whole event, whatever pings and half frames came after it", async (t) => {
  const steps = [send(frames(0, 3) + frames(3, 4).slice(0, -1)), send(PING), refuse(503, "api_error"), send(frames(3))];
  const { server, client } = await setUp(t, steps);
  const { seen, onState } = watchedStates();
  assert.deepEqual(await collect(client.stream(REQUEST, { onState })), EVENTS);
  assert.deepEqual(server.header("last-event-id"), [undefined, "e2", "e2", "e2"]);
  assert.deepEqual(seen, ["open", "reconnecting", "open", "reconnecting", "open", "closed"]);
});

test("a start that got no answer is repeated with the same key and bytes, and the next start has another key", async (t) => {
  const { server, client } = await setUp(t, [disconnect, ignore, reply(502, "Bad gateway"), WHOLE], {
    silenceTimeout: 300,
  });
  const request = structuredClone(REQUEST);
  const stream = client.stream(request, stoppedClock(t));
  request.messages.push("changed afterwards");
  await Promise.all([stream.finalMessage(), server.received(2).then(() => t.mock.timers.tick(300))]);
  await client.stream(REQUEST).finalMessage();
  const keys = server.header("idempotency-key");
  assert.deepEqual([new Set(keys.slice(0, -1)).size, new Set(keys).size], [1, 2]);
  assert.equal(new Set(server.requests.map(({ body }) => body)).size, 1);
});

for (const [name, step, expected] of [
  [
    "an error event",
    send(frame({ type: "error", error: { type: "overloaded_error" } }, 3)),
    ["APIError", 529, "overloaded_error"],
  ],
  ["an expired stream", refuse(410, "expired"), ["APIError", 410, "expired"]],
  ["a proxy's 404", reply(404, "Not here"), ["APIError", 404, "not_found_error"]],
  ["a refused key", refuse(401, "authentication_error"), ["APIError", 401, "authentication_error"]],
  ["x-should-retry: false", refuse(502, "api_error", { "x-should-retry": "false" }), ["APIError", 502, "api_error"]],
  [
    "a wait past the give-up time",
    refuse(429, "rate_limit_error", { "retry-after": "601" }),
    ["APIError", 429, "rate_limit_error"],
  ],
  ["a redirect", reply(307, "", { location: "/elsewhere" }), ["APIError", 307, "api_error"]],
  ["a closed stream with no ending", reply(204), ["IncompleteStream", null, null]],
  ["a page in place of the stream", reply(200, "<html>"), ["ProtocolError", null, null]],
  ["an event over the cap", hold(`data: ${"x".repeat(500)}`), ["ProtocolError", null, null]],
]) {
  test(`${name} is final, and comes with what had arrived`, async (t) => {
    const { client, lines } = await setUp(t, [send(frames(0, 3)), step], { maxEventSize: 400 });
    const stream = client.stream(REQUEST);
    const error = await failure(stream.finalMessage());
    assert.deepEqual([error.name, error.status, error.type, error.partial.content], [...expected, HELLO]);
    assert.equal(await failure(stream.finalMessage()), error);
    assert.deepEqual(lines(), [START, READ]);
  });
}

test("onRetry gets the cause of every wait, for a stream and for its cancel", async (t) => {
  const limited = refuse(429, "rate_limit_error", { "retry-after": "0.05" });
  const { server, client } = await setUp(t, [disconnect, limited, WHOLE, refuse(503, "api_error"), CANCELLED]);
  const waits = [];
  const onRetry = (error, delay) => waits.push([error.status, error.message.split(": ")[0], delay >= 50]);
  const stream = client.stream(REQUEST, { onRetry });
  await stream.finalMessage();
  await stream.cancel({ onRetry });
  const unreachable = `the gateway at ${server.url} cannot be reached`;
  assert.deepEqual(waits, [
    [null, unreachable, false],
    [429, "No", true],
    [503, "No", false],
  ]);
});

test("a server that is no gateway is refused", async (t) => {
  const { client } = await setUp(t, [reply(200, "", { "content-type": "text/event-stream" })]);
  await assert.rejects(client.stream(REQUEST).started(), { name: "ProtocolError", message: /Tailrace gateway/ });
});

test("an outage is retried ever more slowly, and given up", async (t) => {
  const { server, client } = await setUp(t, [send(frames(0, 3)), disconnect], { giveUpAfter: 300, retryDelay: 10 });
  const before = performance.now();
  const error = await failure(client.stream(REQUEST).finalMessage());
  assert.deepEqual([error.name, error.partial.content], ["APIConnectionError", HELLO]);
  assert.ok(performance.now() - before >= 300 && server.requests.length <= 10);
});

test("each outage has the whole give-up time", async (t) => {
  const slowly = EVENTS.map((_, at) => (response) => setTimeout(send(frames(at, at + 1)), 30, response));
  const { client } = await setUp(t, slowly, { giveUpAfter: 50 });
  assert.deepEqual(await collect(client.stream(REQUEST)), EVENTS);
});

test("retry-after is honoured, even when the network comes back", async (t) => {
  const { server, client } = await setUp(t, [refuse(429, "rate_limit_error", { "retry-after": "0.2" }), WHOLE]);
  await client.stream(REQUEST, { onState: () => network.dispatchEvent(new Event("online")) }).finalMessage();
  assert.ok(server.requests[1].at - server.requests[0].at >= 195);
});

test("going offline drops the connection, and coming online reconnects at once", { timeout: 4000 }, async (t) => {
  const { client } = await setUp(t, [hold(frames(0, 3)), send(frames(3))], { retryDelay: NEVER });
  const stream = client.stream(REQUEST, {
    onState: (state) => state === "reconnecting" && network.dispatchEvent(new Event("online")),
  });
  let text = "";
  for await (const fragment of stream.textStream) {
    if (!text) network.dispatchEvent(new Event("offline"));
    text += fragment;
  }
  assert.equal(text, "Hello, 世界");
});

test("a silent connection is replaced", async (t) => {
  const { server, client } = await setUp(t, [hold(frames(0, 3)), send(frames(3))], { silenceTimeout: 300 });
  const events = [];
  for await (const event of client.stream(REQUEST, stoppedClock(t))) {
    if (events.push(event) === 3) setImmediate(() => t.mock.timers.tick(300));
  }
  assert.deepEqual(events, EVENTS);
  await server.requests[0].closed;
});

test("the time that a reader takes is no silence", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const { server, client, lines } = await setUp(t, [hold(frames(0, 3))], { silenceTimeout: 100 });
  const stream = client.stream(REQUEST);
  for await (const text of stream.textStream) {
    t.mock.timers.tick(200);
    if (text === "Hello, ") server.requests[0].response.end(frames(3));
    assert.equal(stream.state, "open");
  }
  assert.deepEqual(lines(), [START]);
});

for (const [name, leave] of [
  ["close()", (stream) => stream.close()],
  ["an abort", (_, controller) => controller.abort()],
  ["leaving the loop", (_, __, reader) => reader.return()],
]) {
  test(`${name} detaches, cancels nothing and leaves no listener`, async (t) => {
    const { server, client, lines } = await setUp(t, [hold(frames(0, 4))]);
    const controller = new AbortController();
    const stream = client.stream(REQUEST, { signal: controller.signal });
    const reader = stream.textStream[Symbol.asyncIterator]();
    await reader.next();
    await leave(stream, controller, reader);
    await server.requests[0].closed;
    assert.equal((await reader.next().catch(() => ({}))).value, undefined);
    const error = await failure(stream.finalMessage());
    assert.deepEqual([error.name, error.partial.content, lines()], ["IncompleteStream", HELLO, [START]]);
    assert.deepEqual([...getEventListeners(controller.signal, "abort"), ...getEventListeners(network, "offline")], []);
  });
}

test("close() ends a wait for the next try", { timeout: 4000 }, async (t) => {
  const { client } = await setUp(t, [disconnect], { retryDelay: NEVER });
  const stream = client.stream(REQUEST, { onState: () => stream.close() });
  await assert.rejects(stream.finalMessage(), { name: "IncompleteStream" });
});

test("a signal that is already aborted sends nothing", async () => {
  const client = new Client({ baseURL: "http://127.0.0.1", apiKey: "dummy", fetch: assert.fail });
  const stream = client.stream(REQUEST, { signal: AbortSignal.abort("why") });
  await assert.rejects(stream.finalMessage(), { name: "IncompleteStream", cause: "why" });
});

test("a second reader is refused, and takes nothing from the first", async (t) => {
  const stream = (await setUp(t, [WHOLE])).client.stream(REQUEST);
  const first = collect(stream);
  await assert.rejects(stream.finalMessage(), TypeError);
  assert.deepEqual(await first, EVENTS);
});

test("a cancel before anything was sent sends nothing", async (t) => {
  const { client, lines } = await setUp(t, [WHOLE], { token: async () => "token" });
  const stream = client.stream(REQUEST);
  assert.equal(await stream.cancel(), "cancelled");
  await assert.rejects(stream.finalMessage(), { name: "APIError", type: "cancelled", partial: null });
  assert.deepEqual([await stream.cancel(), lines()], ["cancelled", []]);
});

test("a cancel after a refused start does not start it again", async (t) => {
  const { client, lines } = await setUp(t, [refuse(429, "rate_limit_error", { "retry-after": "60" })]);
  const stream = client.stream(REQUEST);
  assert.deepEqual([await stream.cancel(), stream.state, lines()], ["cancelled", "closed", [START]]);
});

test("a cancel finds the id of a start in doubt, is retried, and outlasts close()", async (t) => {
  const { server, client, lines } = await setUp(t, [ignore, hold(PING), disconnect, CANCELLED]);
  const stream = client.stream(REQUEST);
  await server.received(1);
  const outcome = stream.cancel();
  stream.close();
  assert.deepEqual([await outcome, lines()], ["cancelled", [START, START, CANCEL, CANCEL]]);
  assert.equal(new Set(server.header("idempotency-key").slice(0, 2)).size, 1);
  await server.requests[1].closed;
});

test("a token is kept until it is refused, and the app is told what the next is for", async (t) => {
  const expired = refuse(401, "authentication_error");
  const { needs, token } = countedTokens();
  const { server, client } = await setUp(t, [expired, send(frames(0, 3)), expired, send(frames(3))], { token });
  assert.deepEqual(await collect(client.stream(REQUEST)), EVENTS);
  assert.deepEqual(needs, [{ scope: "start" }, { scope: "start" }, { scope: ["read", "cancel"], stream: ID }]);
  assert.deepEqual(
    server.header("authorization"),
    [1, 2, 2, 3].map((count) => `Bearer token-${count}`),
  );
});

test("a new token that is refused too is final", async (t) => {
  const { client, lines } = await setUp(t, [refuse(401, "authentication_error")], countedTokens());
  await assert.rejects(client.attach(ID).finalMessage(), { status: 401 });
  assert.deepEqual(lines(), [READ, READ]);
});

test("a start that may have arrived is never repeated under another token", async (t) => {
  const { server, client } = await setUp(t, [disconnect, refuse(401, "authentication_error"), WHOLE], countedTokens());
  await assert.rejects(client.stream(REQUEST).finalMessage(), { status: 401 });
  assert.deepEqual(server.header("authorization"), ["Bearer token-1", "Bearer token-1"]);
});

test("a backend that is out of reach is asked again, and one that refuses is not", async (t) => {
  const backend = await script.scriptedServer(
    t,
    disconnect,
    reply(503),
    reply(200, { token: "t" }),
    refuse(403, "permission_error"),
  );
  const { server, client } = await setUp(t, [WHOLE], { token: () => fetch(backend.url, { method: "POST" }) });
  assert.deepEqual(await collect(client.attach(ID)), EVENTS);
  await assert.rejects(client.attach(ID).started(), { name: "APIError", status: 403, message: "No" });
  assert.deepEqual([server.header("authorization"), backend.requests.length], [["Bearer t"], 4]);
});

test("a token callback's own failure reaches the reader", async (t) => {
  const signedOut = new Error("signed out");
  const { client } = await setUp(t, [WHOLE], {
    token: ({ stream }) => (stream ? Promise.reject(signedOut) : undefined),
  });
  assert.equal(await failure(client.attach(ID).finalMessage()), signedOut);
  await assert.rejects(client.stream(REQUEST).finalMessage(), { name: "TypeError", message: /must give a string/ });
});

test("a wrong argument is a TypeError", () => {
  const good = { baseURL: "http://127.0.0.1", apiKey: "dummy" };
  const changes = [
    { baseURL: undefined },
    { baseURL: "localhost:8787" },
    { apiKey: "" },
    { token: () => "" },
    { retryDelay: 0 },
  ];
  for (const change of changes) assert.throws(() => new Client({ ...good, ...change }), TypeError);
  assert.throws(() => new Client(good).attach(null), TypeError);
});

test("a client's own API version is kept", async (t) => {
  const { server, client } = await setUp(t, [WHOLE], { headers: { "Anthropic-Version": "2026-10-21" } });
  await client.stream(REQUEST).finalMessage();
  assert.equal(server.requests[0].headers["anthropic-version"], "2026-10-21");
});

async function setUpBackend(t, steps, options) {
  const server = await script.scriptedServer(t, ...steps);
  const client = new tailrace.BackendClient({ url: `${server.url}/answers/?chat=7`, retryDelay: 1, ...options });
  return { server, client };
}

test("a backend gets the body as it is, and the application's headers and cookies, but no key", async (t) => {
  const credentials = [];
  const noting = (url, init) => credentials.push(init.credentials) && fetch(url, init);
  const options = { headers: { "x-csrf": "1" }, credentials: "include", fetch: noting };
  const { server, client } = await setUpBackend(t, [disconnect, send(frames(0, 3)), send(frames(3)), CANCELLED], options);
  const stream = client.stream({ prompt: "Hi" });
  assert.deepEqual(await collect(stream), EVENTS);
  await stream.cancel();
  const start = ["POST /answers/?chat=7", '{"prompt":"Hi"}'];
  assert.deepEqual(
    server.requests.map(({ line, body }) => [line, body]),
    [start, start, [`GET /answers/${ID}?chat=7`, ""], [`POST /answers/${ID}/cancel?chat=7`, ""]],
  );
  assert.equal(server.header("idempotency-key")[0], server.header("idempotency-key")[1]);
  assert.equal(server.header("last-event-id")[2], "e2");
  assert.deepEqual([server.header("x-csrf"), credentials], [Array(4).fill("1"), Array(4).fill("include")]);
  assert.deepEqual([...server.header("authorization"), ...server.header("anthropic-version")].filter(Boolean), []);
});

test("a backend's own refusals keep their words, and are not retried", async (t) => {
  const plain = (response) => response.writeHead(200, { "content-type": "text/event-stream" }).end(frames());
  const steps = [reply(401, { detail: "Sign in." }), reply(303, {}, { location: "/sign-in" }), plain];
  steps.push(reply(422, { detail: [{ msg: "Too long" }] }));
  const { server, client } = await setUpBackend(t, steps);
  const refusal = () => failure(client.stream({}).finalMessage());
  const [signedOut, redirected, notResumable] = [await refusal(), await refusal(), await refusal()];
  assert.deepEqual([signedOut.status, signedOut.message], [401, "Sign in."]);
  assert.deepEqual([redirected.status, redirected.message], [303, "the server answered with a redirect"]);
  assert.match(notResumable.message, /the backend must ask a gateway for one/);
  assert.deepEqual([(await refusal()).message, server.requests.length], ["Too long", 4]);
  assert.throws(() => new tailrace.BackendClient({ baseURL: server.url }), /url is missing/);
  assert.throws(() => new tailrace.BackendClient({ url: server.url, apiKey: "key" }), /takes no apiKey/);
});
