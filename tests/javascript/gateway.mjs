// What an app does with a real gateway. test_gateway.py starts the gateway and checks the results.
import { droppingProxy } from "./dropping_proxy.mjs";
import { collect, outcomeOf, seeded, tailrace } from "./support.mjs";

const { Client } = tailrace;

export function readThroughDrops({ url, key, request, seeds }) {
  return Promise.all(
    seeds.map(async (seed) => {
      const random = seeded(seed);
      const events = 1 + (seed % 12);
      const bytes = () => (seed % 24 < 12 ? 0 : 1 + random(150));
      let unanswered = seed % 3;
      const proxy = await droppingProxy(url, () => (unanswered-- > 0 ? null : { events, bytes: bytes() }));
      const stream = new Client({ baseURL: proxy.url, apiKey: key, retryDelay: 1, giveUpAfter: 20_000 }).stream(
        request,
      );
      const read = await collect(stream).finally(proxy.close);
      return { id: stream.id, events: read, drops: proxy.drops, every: events };
    }),
  );
}

export async function cancelAndRead({ url, key, request }) {
  const client = new Client({ baseURL: url, apiKey: key });
  const first = client.stream(request);
  for await (const _ of first.textStream) break;
  const second = client.attach(first.id);
  const cancels = [await second.cancel(), await first.cancel()];
  return { cancels, ending: await outcomeOf(second.finalMessage()) };
}

export async function cancelWithNoId({ url, key, request }) {
  const ids = [];
  const proxy = await droppingProxy(url, ({ headers }) => {
    if (headers["tailrace-resumable"]) ids.push(headers["tailrace-request-id"]);
    return ids.length > 1 ? { events: Infinity } : null;
  });
  const stream = new Client({ baseURL: proxy.url, apiKey: key, retryDelay: 60_000 }).stream(request);
  const outcome = await stream.cancel();
  stream.close();
  proxy.close();
  return { outcome, ids, id: stream.id };
}

export async function outliveAToken({ url, key, request }) {
  const needs = [];
  let startToken;
  async function token(need) {
    needs.push(need);
    const limits = need.stream ? {} : { models: [request.model], max_tokens: request.max_tokens };
    const headers = { "x-api-key": key, "content-type": "application/json" };
    const body = JSON.stringify({ ...need, ...limits, user: "ada" });
    const minted = await (await fetch(`${url}/tailrace/v1/tokens`, { method: "POST", headers, body })).json();
    startToken ??= minted.token;
    return minted.token;
  }
  const proxy = await droppingProxy(url, () => ({ events: 20, bytes: 9 }));
  const stream = new Client({ baseURL: proxy.url, token, retryDelay: 1 }).stream(request);
  const id = await stream.started();
  const stillWorks = async () => {
    const probe = new Client({ baseURL: url, apiKey: startToken }).attach(id);
    return (await outcomeOf(probe.finalMessage())).status !== 401;
  };
  while (await stillWorks());
  const message = await stream.finalMessage();
  const cancel = await stream.cancel().finally(proxy.close);
  return { id, needs, cancel, text: message.content[0].text };
}

export async function refusals({ url, key, request }) {
  const client = new Client({ baseURL: url, apiKey: key });
  const once = { idempotencyKey: crypto.randomUUID() };
  return [
    await outcomeOf(client.stream(request, once).finalMessage()),
    await outcomeOf(client.stream({ ...request, max_tokens: 1 }, once).finalMessage()),
    await outcomeOf(client.attach("trq_unknown").finalMessage()),
    await outcomeOf(new Client({ baseURL: url, apiKey: "tr_live_wrong" }).stream(request).finalMessage()),
  ];
}

export async function asUsers({ url, key, request }) {
  const client = new Client({ baseURL: url, apiKey: key, endUser: "bob" });
  const anns = client.stream(request, { endUser: "ann" });
  await anns.finalMessage();
  const status = async (options) => (await outcomeOf(client.attach(anns.id, options).finalMessage())).status ?? 200;
  const nobody = await status({ endUser: undefined }).catch((error) => error.message);
  return [await status({ endUser: "ann" }), await status(), await anns.cancel(), nobody];
}

export async function throughABackend({ url }) {
  const client = new tailrace.BackendClient({ url, retryDelay: 1 });
  const first = client.stream({ prompt: "Hi" });
  const text = (await collect(first.textStream)).join("");
  const attached = (await client.attach(first.id).finalMessage()).content[0].text;
  const second = client.stream({ prompt: "Hi" });
  for await (const _ of second.textStream) break;
  const cancel = await second.cancel();
  const ending = (await outcomeOf(client.attach(second.id).finalMessage())).type;
  return { text, attached, cancel, ending, missing: (await outcomeOf(client.attach("trq_0").finalMessage())).status };
}
