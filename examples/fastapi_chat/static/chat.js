// The conversation. It is kept in the tab's storage, with each answer's id, so that a reload can pick an answer up.

import { APIError, BackendClient } from "/tailrace.js";

const client = new BackendClient({ url: "/answers" });
const $ = (selector) => document.querySelector(selector);
const say = (words) => ($("#status").textContent = words);
const reconnecting = {
  onState: (state) => state !== "reconnecting" && say(""),
  onRetry: (error) => say(error.retryAfter ? error.message : "The connection is lost. Trying again…"),
};

function draw(turn) {
  const article = $("#turn").content.firstElementChild.cloneNode(true);
  const [question, answer, note] = article.children;
  [question.textContent, answer.textContent, note.textContent] = [turn.question, turn.answer, turn.note];
  $("#turns").append(article);
  return { answer, note };
}

function setBusy(busy) {
  $("#turns").ariaBusy = $("#send").disabled = $("#new-chat").disabled = busy;
  $("#stop").disabled = !busy;
}

function messagesIn(turns) {
  const answered = turns.slice(0, -1).filter(({ answer }) => answer.trim());
  const earlier = answered.flatMap(({ question, answer }) => [
    { role: "user", content: question },
    { role: "assistant", content: answer },
  ]);
  return [...earlier, { role: "user", content: turns.at(-1).question }];
}

export function startChat(user, onAnswered) {
  const turns = JSON.parse(sessionStorage.getItem(`chat:${user}`)) ?? [];
  const save = () => sessionStorage.setItem(`chat:${user}`, JSON.stringify(turns));

  async function read(turn, view) {
    // Until the id is known, the same idempotency key finds the same answer.
    const stream = turn.id
      ? client.attach(turn.id, reconnecting)
      : client.stream({ messages: messagesIn(turns) }, { ...reconnecting, idempotencyKey: turn.key });
    $("#stop").onclick = () => stream.cancel(reconnecting).catch((error) => say(`Not stopped: ${error.message}`));
    setBusy(true);
    view.note.textContent = "";
    try {
      turn.id = await stream.started();
      save();
      view.answer.textContent = "";
      for await (const text of stream.textStream) view.answer.append(text);
      const { stop_reason } = await stream.finalMessage();
      turn.note = stop_reason === "end_turn" ? "" : `The answer stopped early (${stop_reason}).`;
      turn.over = true;
    } catch (error) {
      turn.note = error.type === "cancelled" ? "Stopped." : `Not complete: ${error.message}`;
      // After an outage or a new sign-in, a reload may still find the rest.
      const mayGoOn = !(error instanceof APIError) || [401, 502, 503, 504].includes(error.status);
      turn.over = !mayGoOn;
    }
    [turn.answer, view.note.textContent] = [view.answer.textContent, turn.note];
    setBusy(false);
    save();
    onAnswered();
  }

  function ask(question) {
    const turn = { question, answer: "", note: "", key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    turns.push(turn);
    save();
    read(turn, draw(turn));
  }

  $("#ask").onsubmit = (event) => {
    event.preventDefault();
    const question = event.target.question.value.trim();
    if (question) ask(question);
    event.target.reset();
  };
  $("#sample").onclick = ({ target }) => ask(target.value);
  $("#new-chat").onclick = () => {
    turns.length = 0;
    save();
    $("#turns").replaceChildren();
  };

  const views = turns.map(draw);
  if (turns.length && !turns.at(-1).over) read(turns.at(-1), views.at(-1));
}
