export const tailrace = await import(process.env.TAILRACE_JS);

/** A function that gives whole numbers below its argument, the same ones for the same seed. */
export function seeded(seed) {
  return (limit) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return Math.floor((seed / 2 ** 32) * limit);
  };
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** A message or a StreamError, as plain data. */
export async function outcomeOf(promise) {
  try {
    return { message: await promise };
  } catch (error) {
    if (!(error instanceof tailrace.StreamError)) throw error;
    return { error: error.name, type: error.type, status: error.status, partial: error.partial };
  }
}
