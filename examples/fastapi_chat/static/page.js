// Signing in and out, and the table of costs.

import { startChat } from "./chat.js";

const $ = (selector) => document.querySelector(selector);
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD", minimumFractionDigits: 4 });

async function showCosts() {
  // The table keeps its last figures while the backend is away.
  const response = await fetch("/costs").catch(() => null);
  if (!response?.ok) return;
  const customers = await response.json();
  $("#costs").replaceChildren();
  for (const { end_user, requests, cost_usd } of customers) {
    const row = $("#costs").insertRow();
    for (const text of [end_user, requests, dollars.format(cost_usd)]) row.insertCell().textContent = text;
  }
}

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(event.target)));
  const request = { method: "POST", headers: { "content-type": "application/json" }, body };
  const response = await fetch("/session", request).catch(() => null);
  if (response?.ok) location.reload();
  else $("[role=alert]").textContent = response?.status === 401 ? (await response.json()).detail : "Try again soon.";
};

$("#sign-out").onclick = async () => {
  const response = await fetch("/session", { method: "DELETE" }).catch(() => null);
  if (!response?.ok) return ($("#status").textContent = "You are still signed in. Try again soon.");
  sessionStorage.clear();
  location.reload();
};

const session = await fetch("/session");
$(session.ok ? "#chat" : "#sign-in").hidden = false;
if (session.ok) {
  const { user } = await session.json();
  $("#user").textContent = user;
  startChat(user, showCosts);
  showCosts();
}
