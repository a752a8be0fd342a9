// A proxy that loses its callers' connections.
import { once } from "node:events";
import { createServer, request as forward } from "node:http";

/**
 * `plan(response)` says how much of a response gets through: that many events, and then that many bytes
 * of the following one. Null lets the request reach the gateway and nothing come back.
 */
export async function droppingProxy(target, plan) {
  const proxy = { drops: 0 };
  const server = createServer((request, response) => {
    const { method, headers } = request;
    const onward = forward(target + request.url, { method, headers, agent: false });
    onward.on("error", () => response.destroy());
    response.on("close", () => onward.destroy());
    onward.on("response", (answer) => relay(answer, response).catch(() => response.destroy()));
    request.pipe(onward);
  });

  async function relay(answer, response) {
    const allowed = plan(answer);
    // A FIN inside a chunked body is a cut that loses none of the bytes before it.
    const drop = () => response.socket.end(() => proxy.drops++);
    if (!allowed) return drop();
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    let [pending, events] = ["", 0];
    for await (const chunk of answer.setEncoding("latin1")) {
      const frames = (pending + chunk).split("\n\n");
      pending = frames.pop();
      for (const frame of frames) {
        if (events++ === allowed.events) return response.write(`${frame}\n`.slice(0, allowed.bytes), "latin1", drop);
        response.write(`${frame}\n\n`, "latin1");
      }
    }
    response.end(pending, "latin1");
  }

  await once(server.listen(0, "127.0.0.1"), "listening");
  proxy.url = `http://127.0.0.1:${server.address().port}`;
  proxy.close = () => server.close().closeAllConnections();
  return proxy;
}
