// The conversation, kept in localStorage so that it survives a reload and is shared by every tab.
// A turn is { id, content }: its stream's id and what the user sent. An answer is { content, note, refused }.

const read = (key) => JSON.parse(localStorage.getItem(key));
const write = (key, value) => localStorage.setItem(key, JSON.stringify(value));

export const turns = () => read("turns") ?? [];
export const addTurn = (turn) => write("turns", [...turns(), turn]);

// Answers have keys of their own, so a tab that finishes late cannot overwrite a newer list of turns.
export const answerTo = (turn) => read(`answer:${turn.id}`);
export const setAnswer = (turn, answer) => write(`answer:${turn.id}`, answer);

export function clear() {
  const gone = turns();
  localStorage.removeItem("turns");
  for (const turn of gone) localStorage.removeItem(`answer:${turn.id}`);
}
