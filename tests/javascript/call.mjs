// node call.mjs SCRIPT FUNCTION: calls the function with the JSON on stdin, and prints its result as JSON.
import { json } from "node:stream/consumers";

const [script, name] = process.argv.slice(2);
const functions = await import(`./${script}`);
console.log(JSON.stringify(await functions[name](await json(process.stdin))));
