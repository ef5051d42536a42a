/** The TypeScript client for rerankd. Requests and replies are the contract's messages, as plain objects. */

import { setTimeout as sleep } from "node:timers/promises";

import { type CallOptions, credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";

import {
  type DeepPartial,
  DeleteRequest,
  type DeleteResponse,
  Document,
  FeedbackRequest,
  type GetInfoResponse,
  RerankRequest,
  type RerankResponse,
  SearchRequest,
  type SearchResponse,
  SearchServiceClient,
  SuggestRequest,
  type SuggestResponse,
  UpsertRequest,
  type UpsertResponse,
} from "./generated/rerankd/v1/search.js";

export { type ServiceError, status } from "@grpc/grpc-js";
export * from "./generated/rerankd/v1/search.js";

export interface ClientSettings {
  /** PEM. Without `ca`, the public authorities are trusted; `cert` and `key` are for mutual TLS. */
  tls?: { ca?: Buffer; cert?: Buffer; key?: Buffer; serverName?: string };
  apiKey?: string;
  /** The deadline of a call that sets none. */
  timeoutMs?: number;
  /** For how long an UNAVAILABLE call is sent again, within its deadline. Default: 1000. */
  retryMs?: number;
}

export interface CallSettings {
  timeoutMs?: number;
  /** A W3C header, which puts the server's spans in the caller's trace. */
  traceparent?: string;
}

type Method<Request, Reply> = (
  request: Request,
  headers: Metadata,
  options: CallOptions,
  done: (error: ServiceError | null, reply: Reply) => void,
) => unknown;

const PRINTABLE = /^[!-~]+$/;
// A server that is stopping cancels the calls that reach it in its last moment. Any call can safely be repeated.
const RETRIED = [status.UNAVAILABLE, status.CANCELLED];
const LONGEST_PAUSE_MS = 50;

/** The whole message. `fromPartial` alone drops a field that it does not know, such as a misspelt filter. */
function filled<Given, Message>(kind: { fromPartial(given: Given): Message }, given: Given): Message {
  const message = kind.fromPartial(given);
  checkKept(given, message, "request");
  return message;
}

function checkKept(given: unknown, kept: unknown, path: string): void {
  if (given === kept || given === undefined || given === null || typeof kept !== "object" || kept === null) return;
  if (typeof given !== "object") throw new TypeError(`${path} must be an object`);
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined) continue;
    if (!(name in kept)) throw new TypeError(`${path} has no field ${name}`);
    checkKept(value, (kept as Record<string, unknown>)[name], `${path}.${name}`);
  }
}

/** A connection to rerankd, made on the first call. Calls go in turn to every address that the target resolves to. */
export class Client {
  readonly #stub: SearchServiceClient;
  readonly #settings: ClientSettings;

  constructor(target = "127.0.0.1:50051", settings: ClientSettings = {}) {
    const { tls } = settings;
    this.#settings = { ...settings, apiKey: settings.apiKey?.trim() };
    // gRPC's own refusal would quote the key.
    if (this.#settings.apiKey !== undefined && !PRINTABLE.test(this.#settings.apiKey)) {
      throw new TypeError("an API key must be printable ASCII with no spaces, and not empty");
    }
    const secured = tls ? credentials.createSsl(tls.ca, tls.key, tls.cert) : credentials.createInsecure();
    this.#stub = new SearchServiceClient(target, secured, {
      "grpc.max_receive_message_length": -1,
      "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 2000,
      "grpc.dns_min_time_between_resolutions_ms": 1000,
      ...(tls?.serverName && { "grpc.ssl_target_name_override": tls.serverName }),
    });
  }

  /** Search the server's index. */
  async search(request: DeepPartial<SearchRequest>, settings: CallSettings = {}): Promise<SearchResponse> {
    return this.#call(this.#stub.search, filled(SearchRequest, request), settings);
  }

  /** Order the caller's documents. */
  async rerank(request: DeepPartial<RerankRequest>, settings: CallSettings = {}): Promise<RerankResponse> {
    // A hit or a caller's own row can be passed as a document, with fields that a document lacks.
    const documents = request.documents?.map((one) => Document.fromPartial(one));
    return this.#call(this.#stub.rerank, filled(RerankRequest, { ...request, documents }), settings);
  }

  /** The ids that past users found useful for a query, to fetch and add to the documents for `rerank`. */
  async suggest(request: DeepPartial<SuggestRequest>, settings: CallSettings = {}): Promise<SuggestResponse> {
    return this.#call(this.#stub.suggest, filled(SuggestRequest, request), settings);
  }

  /** Report what a user did with an earlier reply's hits. */
  async feedback(request: DeepPartial<FeedbackRequest>, settings: CallSettings = {}): Promise<void> {
    await this.#call(this.#stub.feedback, filled(FeedbackRequest, request), settings);
  }

  /** Add documents, or replace those with the same ids. `format` says if their texts are Markdown or HTML. */
  async upsert(request: DeepPartial<UpsertRequest>, settings: CallSettings = {}): Promise<UpsertResponse> {
    return this.#call(this.#stub.upsert, filled(UpsertRequest, request), settings);
  }

  /** Remove documents. */
  async delete(request: DeepPartial<DeleteRequest>, settings: CallSettings = {}): Promise<DeleteResponse> {
    return this.#call(this.#stub.delete, filled(DeleteRequest, request), settings);
  }

  /** Describe a server: its models, index, limits and defaults. */
  async info(settings: CallSettings & { collection?: string } = {}): Promise<GetInfoResponse> {
    return this.#call(this.#stub.getInfo, { collection: settings.collection ?? "" }, settings);
  }

  close(): void {
    this.#stub.close();
  }

  async #call<Request, Reply>(method: Method<Request, Reply>, request: Request, own: CallSettings): Promise<Reply> {
    const { apiKey, timeoutMs, retryMs = 1000 } = this.#settings;
    const deadline = Date.now() + (own.timeoutMs ?? timeoutMs ?? Infinity);
    const headers = new Metadata();
    if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
    if (own.traceparent && PRINTABLE.test(own.traceparent)) headers.set("traceparent", own.traceparent);
    let giveUp: number | undefined;
    for (let pauseMs = 2; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      try {
        return await new Promise<Reply>((resolve, reject) =>
          method.call(this.#stub, request, headers, { deadline }, (error, reply) =>
            error ? reject(error) : resolve(reply),
          ),
        );
      } catch (error) {
        giveUp ??= Math.min(Date.now() + retryMs, deadline);
        if (!RETRIED.includes((error as ServiceError).code) || Date.now() + pauseMs >= giveUp) throw error;
      }
      await sleep(pauseMs * (0.5 + Math.random() / 2));
    }
  }
}
