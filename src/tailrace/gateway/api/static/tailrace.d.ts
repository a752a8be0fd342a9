// The types of tailrace.js. Events and messages are the API's JSON, so fields and types may be added to them.

export class Client {
  constructor(options: ClientOptions);
  /** Sends the request at once, as a resumable stream. */
  stream<Request extends MessageRequest>(request: Request, options?: StreamOptions): MessageStream;
  /** Reads a running or finished stream from its start. */
  attach(id: string, options?: AttachOptions): MessageStream;
}

/** A client of your own backend's routes, which holds no key or token. */
export class BackendClient {
  constructor(options: BackendOptions);
  /** Posts `body` as JSON to `url` at once. Your backend turns it into a request for a resumable stream. */
  stream(body: object, options?: Omit<StreamOptions, "recovery" | keyof Attribution>): MessageStream;
  /** Reads a running or finished stream from its start. */
  attach(id: string, options?: Omit<AttachOptions, "endUser">): MessageStream;
}

/** Whom and what a request is for, in the gateway's reports. A stream's tags are added to its client's. */
export interface Attribution {
  /** The gateway ignores it with a browser token, whose maker names the end user. */
  endUser?: string | number;
  tags?: Record<string, string | number>;
}

export type ClientOptions = Attribution & ConnectionOptions & {
  /** The gateway's address. In a page it may be relative. */
  baseURL: string | URL;
} & ({ apiKey: string; token?: undefined } | { token: TokenSource; apiKey?: undefined });

export interface BackendOptions extends ConnectionOptions {
  /** `POST url` starts a stream, `GET url/ID` reads it and `POST url/ID/cancel` stops it. It may be relative. */
  url: string | URL;
}

export interface ConnectionOptions {
  /** As for `fetch`. Use "include" to send cookies to another origin. */
  credentials?: "omit" | "same-origin" | "include";
  /** Headers for every request. */
  headers?: Record<string, string>;
  /** Whether streams accept a `RewindEvent`, unless their own option says otherwise; false by default. */
  rewind?: boolean;
  /** Milliseconds without a byte after which a connection counts as dead; 45,000 by default. */
  silenceTimeout?: number;
  /** Milliseconds before the first retry; 250 by default. It doubles, up to 10 s. */
  retryDelay?: number;
  /** Milliseconds for which one outage is retried; 600,000 by default. */
  giveUpAfter?: number;
  /** Characters in one event; 33,554,432 by default. */
  maxEventSize?: number;
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

/** Returns a new token, or a response from your backend whose JSON has the token in its `token` field. */
export type TokenSource = (need: TokenNeed) => string | Response | Promise<string | Response>;
export type TokenNeed = { scope: "start"; stream?: undefined } | { scope: ["read", "cancel"]; stream: string };

/** Any other field of the API is sent as it is. */
export interface MessageRequest {
  model: string;
  max_tokens: number;
  messages: readonly { role: string; content: string | readonly object[] }[];
}

export type ConnectionState = "connecting" | "open" | "reconnecting" | "closed";

export interface RetryOptions {
  /** Called after each failed attempt that will be repeated, with its error and the milliseconds until the next. */
  onRetry?: (error: StreamError, delay: number) => void;
}

export interface AttachOptions extends RetryOptions {
  /** With a key, another user's stream is then a 404. */
  endUser?: string | number;
  /** Whether this reader accepts a `RewindEvent`. Every reader of a stream that was started with it must set it. */
  rewind?: boolean;
  /** Aborting it closes the stream. Generation goes on. */
  signal?: AbortSignal;
  /** Called at each change of state. `error` says why the stream is reconnecting. */
  onState?: (state: ConnectionState, error?: StreamError) => void;
}

export interface StreamOptions extends AttachOptions, Attribution {
  recovery?: "off" | "auto" | "safe" | "continue" | "atomic";
  /** The default is a random key. */
  idempotencyKey?: string;
  /** Headers for the request that starts the stream, such as `anthropic-beta`. */
  headers?: Record<string, string>;
}

/** Iterating yields each event once, without pings. It has one reader at a time; leaving the loop closes it. */
export interface MessageStream extends AsyncIterable<StreamEvent> {
  /** Null until the gateway has answered the request that starts the stream. */
  readonly id: string | null;
  readonly state: ConnectionState;
  /** The text, in whole characters. With `rewind` on it throws a TypeError, since it cannot take text back. */
  readonly textStream: AsyncIterable<string>;
  /** Resolves with the id once the gateway has answered. */
  started(): Promise<string>;
  /** The message up to the last event read, or null before `message_start`. */
  snapshot(): Message | null;
  /** Reads to the end. Rejects unless the message is whole. */
  finalMessage(): Promise<Message>;
  /** Stops reading. Generation goes on. */
  close(): void;
  /** Stops generation for every reader. Returns the outcome: "cancelled", or another if the stream had ended. */
  cancel(options?: RetryOptions): Promise<string>;
}

/** Builds the message from the bytes of a stream. Rejects unless the message is whole. */
export function assemble(
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  options?: { maxEventSize?: number },
): Promise<Message>;

export class SSEDecoder {
  constructor(options?: { maxEventSize?: number });
  /** Returns the frames that this chunk completes. */
  feed(chunk: Uint8Array): Frame[];
}

export interface Frame {
  event: string;
  data: string;
  id: string;
}

export class StreamError extends Error {
  /** What had arrived, or null if not even `message_start` had. */
  partial: Message | null;
  status: number | null;
  type: string | null;
  /** The seconds that the server asked a client to wait. */
  retryAfter: number | null;
  /** The id by which the gateway's operator can find the request. */
  requestId: string | null;
}

/** An HTTP error or an `error` event. */
export class APIError extends StreamError {
  status: number;
  type: string;
}

/** The gateway could not be reached for `giveUpAfter`. The stream may still be running. */
export class APIConnectionError extends StreamError {}

/** The stream ended, or was closed, before its message did. */
export class IncompleteStream extends StreamError {}

/** The response holds something that a Messages stream cannot. */
export class ProtocolError extends StreamError {}

export interface Message {
  id: string;
  type: "message";
  role: "assistant";
  model: string;
  content: Block[];
  stop_reason: string | null;
  stop_sequence: string | null;
  usage: Usage;
  /** A block that the server withdrew as unfinished. It is for display only. */
  incomplete_content?: { type: string; [field: string]: unknown }[];
  [field: string]: unknown;
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_creation_input_tokens?: number | null;
  cache_read_input_tokens?: number | null;
  [field: string]: unknown;
}

export type Block = TextBlock | ThinkingBlock | ToolCall | OtherBlock;

export interface TextBlock {
  type: "text";
  text: string;
  citations?: Citation[] | null;
}

export interface Citation {
  type: string;
  [field: string]: unknown;
}

export interface ThinkingBlock {
  type: "thinking";
  thinking: string;
  signature?: string;
}

/**
 * A call whose input is unfinished, or is not one JSON object, is `invalid` and has no input. Never run it.
 * Run a valid call only once the message has ended, since until then a rewind can take it back.
 */
export type ToolCall = { type: "tool_use" | "server_tool_use" | "mcp_tool_use"; id: string; name: string } & (
  { input: Record<string, unknown>; invalid?: undefined } | { input: null; invalid: true; partial_json: string }
);

export interface OtherBlock {
  type:
    "redacted_thinking" | "compaction" | "fallback" | "container_upload" | "mcp_tool_listing" | `${string}_tool_result`;
  [field: string]: unknown;
}

export type Delta =
  | { type: "text_delta"; text: string }
  | { type: "citations_delta"; citation: Citation }
  | { type: "thinking_delta"; thinking: string }
  | { type: "signature_delta"; signature: string }
  | { type: "input_json_delta"; partial_json: string }
  | { type: "compaction_delta"; content?: string | null; encrypted_content?: string | null };

/** Drop the blocks from `index` on, open or closed. The next block to start has that index. */
export interface RewindEvent {
  type: "rewind";
  index: number;
  /** Set if `index` is 0. It replaces the message of `message_start`. */
  message?: Message;
}

export type StreamEvent =
  | { type: "message_start"; message: Message }
  | { type: "content_block_start"; index: number; content_block: Block }
  | { type: "content_block_delta"; index: number; delta: Delta }
  | { type: "content_block_stop"; index: number; incomplete?: boolean }
  | { type: "message_delta"; delta: { stop_reason: string | null; [field: string]: unknown }; usage: Partial<Usage> }
  | { type: "message_stop" }
  | RewindEvent;
