// Compiled, never run.
import * as actual from "./module.js";
import * as declared from "./tailrace.js";
import { APIError, Client, SSEDecoder, StreamError, assemble } from "./tailrace.js";

type SameKeys<A, B> = [keyof A, keyof B] extends [keyof B, keyof A] ? true : false;
true satisfies SameKeys<typeof actual, typeof declared>;
true satisfies SameKeys<actual.Client, declared.Client>;
true satisfies SameKeys<actual.BackendClient, declared.BackendClient>;
true satisfies SameKeys<ReturnType<actual.Client["attach"]>, declared.MessageStream>;
true satisfies SameKeys<actual.SSEDecoder, declared.SSEDecoder>;
true satisfies SameKeys<actual.StreamError, declared.StreamError>;

const client = new Client({
  baseURL: "/gateway",
  token: (need) => fetch(need.scope === "start" ? "/token" : `/token/${need.stream.trim()}`),
});
new Client({ baseURL: new URL("http://127.0.0.1"), apiKey: "key", fetch, giveUpAfter: Infinity });
// @ts-expect-error: a credential is needed
new Client({ baseURL: "/gateway" });
// @ts-expect-error: but only one
new Client({ baseURL: "/gateway", apiKey: "key", token: () => "token" });

const messages = [{ role: "user", content: "Hi" }];
const stream = client.stream(
  { model: "claude-simulated", max_tokens: 10, messages, thinking: { type: "adaptive" } },
  {
    recovery: "continue",
    signal: AbortSignal.timeout(1),
    onState: (state, error) => [state === "open", error?.status],
    onRetry: (error, delay) => [error.message, delay.toFixed()],
  },
);
// @ts-expect-error: max_tokens is needed
client.stream({ model: "claude-simulated", messages });

try {
  for await (const text of client.attach(await stream.started()).textStream) text satisfies string;
  for await (const event of stream) {
    if (event.type === "content_block_delta" && event.delta.type === "text_delta") event.delta.text satisfies string;
  }
  for (const block of (await stream.finalMessage()).content) {
    if (block.type === "text") block.text satisfies string;
    if (block.type !== "tool_use") continue;
    // @ts-expect-error: the input of a call that may be invalid cannot be used
    block.input.path;
    if (!block.invalid) block.input.path;
  }
  (await stream.cancel()) satisfies string;
} catch (error) {
  if (error instanceof StreamError) error.partial?.content.length;
  if (error instanceof APIError) error.status satisfies number;
}

const rewinding = new Client({ baseURL: "/gateway", apiKey: "key", rewind: true });
rewinding.stream({ model: "claude-simulated", max_tokens: 10, messages }, { recovery: "auto", rewind: false });
for await (const event of client.attach("id", { rewind: true })) {
  if (event.type === "rewind") (event satisfies declared.RewindEvent).message?.model satisfies string | undefined;
}

const backend = new declared.BackendClient({ url: "/answers", credentials: "include", headers: { "x-csrf": "1" } });
(await backend.attach(await backend.stream({ prompt: "Hi" }, { idempotencyKey: "1" }).started()).cancel()) satisfies string;
// @ts-expect-error: it holds no key
new declared.BackendClient({ url: "/answers", apiKey: "key" });
// @ts-expect-error: the backend chooses the mode
backend.stream({}, { recovery: "off" });

const chunk = new Uint8Array();
new SSEDecoder({ maxEventSize: 1 }).feed(chunk)[0].data satisfies string;
(await assemble([chunk])).usage.output_tokens satisfies number;
