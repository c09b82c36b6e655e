// What the tests of listening streams have in common.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { initialize, notification, open, parseEvents, rpc } from './client.js';
import { bothStores, MEMORY, REDIS, testOn } from './stores.js';
import { waitFor } from './util.js';

export const HEARTBEAT = 'mcp_heartbeat 100ms;';

/** Directives that would hold events back, if the module let them. */
export const GZIP =
  'gzip on; gzip_types *; gzip_min_length 0; gzip_proxied any; proxy_buffering on;';

/** The `retry:` of a stream that its client should not reopen. */
export const FOR_GOOD = 300_000;

/** Request options of a client that is known to reopen its GET: the TypeScript SDK. */
export const REOPENER = { headers: { 'user-agent': 'node' } };

export const exited = (edge, pids) =>
  waitFor(() => !edge.allWorkers().some((pid) => pids.includes(pid)), 'the old workers to exit');

const stores = bothStores((options) => ({ workers: 2, server: HEARTBEAT, ...options }));

export const { [MEMORY]: oneEdge, [REDIS]: twoEdges } = stores;
export const onBothStores = testOn(stores);

/** Waits for more heartbeats: the stream is alive, and that much time has passed in nginx. */
export async function beats(stream, count = 3) {
  const wanted = stream.comments.length + count;
  await waitFor(() => stream.comments.length >= wanted || stream.state !== 'open', 'heartbeats');
  assert.equal(stream.state, 'open', stream.text.slice(-300));
}

/** Waits for a clean end with this outcome, and returns the stream's `retry:`, if any. */
export async function ended(stream, outcome) {
  await waitFor(() => stream.state !== 'open', `the stream to end as ${outcome}`);
  assert.deepEqual([stream.status, stream.state], [200, 'ended']);
  assert.equal((await stream.logged()).mcp_outcome, outcome);
  const retry = parseEvents(stream.text).findLast((block) => block.retry)?.retry;
  return retry && Number(retry);
}

export const logMessage = (data) => notification('notifications/message', { level: 'info', data });

/** The data of the log messages that a stream has carried. */
export const heard = (stream) =>
  stream.messages
    .filter(({ method }) => method === 'notifications/message')
    .map(({ params }) => params.data);

export const attached = (subscribers) => subscribers.filter((one) => one.attached);

/** A stream's owner, as an official server sees it. */
class Subscriber {
  /** How often the server has opened a stream for it. */
  get attachments() {
    return this.server.ledger.events('stream-open', { session: this.id }).length;
  }

  get attached() {
    const closed = this.server.ledger.events('stream-close', { session: this.id }).length;
    return this.attachments > closed;
  }

  untilAttached() {
    return waitFor(() => this.attached, 'the stream to be attached');
  }

  untilParked() {
    return waitFor(() => !this.attached, 'the stream to be parked');
  }
}

/** A session on an official 1.x server, and its latest GET. */
export class Listener extends Subscriber {
  static async create(server, edges, options) {
    const session = await initialize(edges, options);
    return Object.assign(new Listener(), { server, session, id: (await session.whoami()).session });
  }

  static async start(server, edges, options) {
    return (await Listener.create(server, edges, options)).listen();
  }

  async listen(options) {
    this.stream = await this.session.listen(options);
    assert.equal(this.stream.status, 200, this.stream.text);
    return this;
  }

  notify(data) {
    return this.server.control('notify', { session: this.id, data });
  }

  /** Fails unless a notification of the server's reaches the client. */
  async hears(data = randomUUID()) {
    await this.untilAttached();
    await this.notify(data);
    await this.stream.waitForMessage(({ params }) => params?.data === data);
  }
}

export const ACKNOWLEDGED = 'notifications/subscriptions/acknowledged';
export const TOOLS_CHANGED = 'notifications/tools/list_changed';

/** A subscriptions/listen stream. */
export class Subscription extends Subscriber {
  static async start(server, edge, { notifications = { toolsListChanged: true }, ...rest } = {}) {
    const id = randomUUID();
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientInfo': { name: 'raw', version: '1' },
      'io.modelcontextprotocol/clientCapabilities': {},
    };
    const stream = await open(edge, {
      body: rpc('subscriptions/listen', { _meta, notifications }, id),
      headers: { 'mcp-protocol-version': '2026-07-28', 'mcp-method': 'subscriptions/listen' },
      ...rest,
    });
    return Object.assign(new Subscription(), { server, id, stream });
  }

  static async acknowledged(...args) {
    const subscription = await Subscription.start(...args);
    await subscription.stream.waitForMessage(ACKNOWLEDGED);
    return subscription;
  }

  get methods() {
    return this.stream.messages.map(({ method }) => method);
  }

  /** The edge tells of a gap in the same words, but never as often as this takes. */
  async hears() {
    const changes = () => this.methods.filter((method) => method === TOOLS_CHANGED).length;
    await this.untilAttached();
    const before = changes();
    await waitFor(async () => {
      await this.server.control('toolsChanged');
      return changes() > before + 3;
    }, TOOLS_CHANGED);
  }
}

/** A scripted server that gives its GETs, numbered from 0, to `onGet`, and lists them in `gets`. */
export async function scriptedGets(lab, onGet = (exchange) => exchange.stream()) {
  const server = await lab.scripted((exchange) => {
    if (exchange.method !== 'GET') return exchange.normal();
    return server.onGet(exchange, server.gets.push(exchange) - 1);
  });
  const get = (index) => waitFor(() => server.gets[index], `GET ${index} at the server`);
  return Object.assign(server, { gets: [], onGet, get });
}
