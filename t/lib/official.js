// The official TypeScript clients. They are imported on demand, since each takes a while to load.
import fs from 'node:fs';
import { bearer } from './client.js';
import { rotate } from './util.js';

/** A connection pool of the kind that fetch uses, whose class Node does not export. */
function createPool(tls) {
  void new Headers(); // loads fetch, which installs the default pool
  return new globalThis[Symbol.for('undici.globalDispatcher.1')].constructor(
    tls && { connect: { ca: fs.readFileSync(tls.ca) } },
  );
}

/** A fetch that sends each request for a target to the next, and lists what failed in `.failures`. */
function alternatingFetch(targets, start = 0) {
  const next = rotate(targets, start);
  const { origin } = new URL([targets].flat()[0].url);
  const dispatcher = createPool([targets].flat()[0].options?.tls);
  const alternating = async (input, init = {}) => {
    const url = new URL(input);
    const method = init.method ?? 'GET';
    if (url.origin === origin) url.port = next().port;
    try {
      const response = await fetch(url, { ...init, dispatcher });
      const { status } = response;
      alternating.requests.push({ method, status });
      if (status >= 400 && status !== 405) alternating.failures.push({ method, status });
      return response;
    } catch (error) {
      const message = String(error.cause ?? error);
      if (!init.signal?.aborted) alternating.failures.push({ method, message });
      throw error;
    }
  };

  // After an aborted stream the pool opens a spare connection, which delays nginx's graceful stop.
  const close = () => dispatcher.destroy(() => {});
  return Object.assign(alternating, { requests: [], failures: [], close });
}

async function loadSdk(sdk, legacySse) {
  if (sdk === 2) {
    const all = await import('@modelcontextprotocol/client');
    return [all.Client, legacySse ? all.SSEClientTransport : all.StreamableHTTPClientTransport];
  }
  const load = (name) => import(`@modelcontextprotocol/sdk/client/${name}.js`);
  const { Client } = await load('index');
  if (legacySse) return [Client, (await load('sse')).SSEClientTransport];
  return [Client, (await load('streamableHttp')).StreamableHTTPClientTransport];
}

/** Connects an official client whose requests alternate between the targets. */
export async function connect(targets, options = {}) {
  const { sdk = 1, legacySse, path = '', token, headers, start, setup, clientOptions } = options;
  const [{ lab, url }] = [targets].flat();
  const [Client, Transport] = await loadSdk(sdk, legacySse);
  const fetch = alternatingFetch(targets, start);
  const requestInit = { headers: { ...bearer(token), ...headers } };
  const { authProvider, authorize } = options;
  const transport = new Transport(new URL(path, url), { fetch, requestInit, authProvider });
  const client = new Client({ name: `typescript${sdk}`, version: '1' }, clientOptions);
  const errors = [];
  const notifications = [];

  client.onerror = (error) => errors.push(error);
  client.fallbackNotificationHandler = async (message) => void notifications.push(message);
  const close = async () => {
    forget();
    await client.close();
    fetch.close();
  };
  const forget = lab.closeFirst(close);
  await setup?.(client);
  try {
    await client.connect(transport);
  } catch (error) {
    // The SDK has sent its user to the issuer, and connects anew with the code.
    if (authorize && error.constructor.name === 'UnauthorizedError') {
      await authorize(transport).finally(close);
      return connect(targets, { ...options, authorize: undefined });
    }
    await close();
    throw error;
  }

  return {
    client,
    transport,
    fetch,
    errors,
    notifications,

    /** Resolves to what a tool of the test servers returned. */
    async call(name = 'whoami', args = {}) {
      const { isError, content } = await client.callTool({ name, arguments: args });
      if (isError) throw new Error(content[0].text);
      return JSON.parse(content[0].text);
    },

    /** Leaves without a DELETE, as the SDK does. */
    close,

    async terminate() {
      await transport.terminateSession();
      await close();
    },
  };
}
