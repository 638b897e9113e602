// JSON over the mediator's unix socket, or through the proxy.

import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

const HOST = "portcullis.internal";
const PATIENCE_MS = 15_000;

export interface Answer {
  isOk: boolean;
  body: Record<string, unknown>;
}

export function overSocket(socketPath: string, route: string, body: object): Promise<Answer> {
  return post(http, { socketPath, path: route }, body);
}

export function throughProxy(route: string, body: object): Promise<Answer> {
  const address = process.env.http_proxy || process.env.HTTP_PROXY || "";
  // The parser's own error would quote the password.
  if (!URL.canParse(address)) {
    throw new Error("neither PORTCULLIS_SOCKET nor http_proxy leads to a gate");
  }
  const proxy = new URL(address);
  const login = decodeURIComponent(`${proxy.username}:${proxy.password}`);
  const basic = `Basic ${Buffer.from(login).toString("base64")}`;
  const options = {
    hostname: proxy.hostname.replace(/^\[|\]$/g, ""),
    port: proxy.port,
    path: `http://${HOST}${route}`,
    headers: proxy.username ? { "proxy-authorization": basic } : {},
  };
  return post(proxy.protocol === "https:" ? https : http, options, body);
}

async function post(
  client: typeof http | typeof https,
  options: http.RequestOptions,
  body: object,
): Promise<Answer> {
  // An agent of its own obeys no proxy variable a second time.
  const agent = new client.Agent();
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const request = client.request({ ...options, method: "POST", agent, signal });
  // Set apart, since Node would check the proxy's certificate against a Host among the options.
  request.setHeader("host", HOST).setHeader("content-type", "application/json");
  request.end(JSON.stringify(body));
  const [response] = (await once(request, "response")) as [http.IncomingMessage];
  const content = await text(response);
  if (response.headers["content-type"]?.startsWith("application/json")) {
    return { isOk: response.statusCode === 200, body: JSON.parse(content) as Answer["body"] };
  }
  const error_description = content.slice(0, 1000).trim();
  return { isOk: false, body: { error: "access_denied", error_description } };
}
