// What the tests of recovery, shared sessions and session caps have in common.
import { assert, initialize, sleep, waitFor } from './harness.js';
import { bothStores, MEMORY, REDIS, testOn } from './stores.js';

export const LISTS_CHANGED = ['prompts', 'resources', 'tools'].map(
  (list) => `notifications/${list}/list_changed`,
);

/** Recovery is on unless `upstream` turns it off. */
const stores = bothStores(({ http = '', ...options }) => ({
  workers: 2,
  http: `mcp_recover on; ${http}`,
  ...options,
}));

export const { [MEMORY]: oneEdge, [REDIS]: twoEdges } = stores;
export const onBothStores = testOn(stores);

/** For a test whose subject is not in the store, and asks nothing new of it. */
export const onOneStore = testOn({ [MEMORY]: oneEdge });

export const reloadAll = (edges, changes) => Promise.all(edges.map((edge) => edge.reload(changes)));

/** The `servers` option, with a parameter such as "down" on one of them. */
export const marking = (servers, chosen, parameter) =>
  servers.map((server) => (server === chosen ? `${server.address} ${parameter}` : server));

/** A new session, its server among `servers`, its id there, and the other servers. */
export async function placed(edges, servers, options) {
  const session = await initialize(edges, options);
  const { server, session: backendId } = await session.whoami();
  const home = servers.find(({ name }) => name === server);
  return { session, backendId, home, others: servers.filter((other) => other !== home) };
}

/** The lists that an array of messages says have changed, each once. */
export const changedLists = (messages) =>
  [...new Set(messages.map(({ method }) => method))]
    .filter((method) => LISTS_CHANGED.includes(method))
    .sort();

export const logLines = (edges, pattern) => edges.flatMap((edge) => edge.errorLog(pattern));

export const logged = (edges, pattern) =>
  waitFor(() => logLines(edges, pattern)[0], `${pattern} in an error log`);

/** The requests with this JSON-RPC method that a scripted backend has had. */
export const received = (backend, method) => backend.requests.filter(({ rpc }) => rpc === method);

export const sayLost = (exchange) =>
  exchange.reply(404, {
    jsonrpc: '2.0',
    id: null,
    error: { code: -32001, message: 'Session not found' },
  });

/** Makes a scripted backend lose every session so far; `handler` answers all other requests. */
export function loseSessions(backend, handler = (exchange) => exchange.normal(), lost = sayLost) {
  const known = new Set(backend.requests.map(({ session }) => session).filter(Boolean));
  backend.handler = (exchange) => (known.has(exchange.session) ? lost : handler)(exchange);
}

/** Calls until a call succeeds, as after a failed recovery; resolves to its value. */
export const untilServed = (session, options) =>
  waitFor(async () => {
    const answer = await session.call('whoami', {}, options);
    return answer.message?.result && answer.value;
  }, 'a call that succeeds');

/** 25 TypeScript and 25 Python clients, which call without pause until finish(). */
export async function fiftyClients(lab, edges) {
  const runs = ['typescript', 'python'].map((sdk) =>
    lab.load(edges, { sdk, sessions: 25, calls: 1, hold: 'calling' }),
  );
  await Promise.all(runs.map((run) => run.ready()));

  return async function finish() {
    const reports = await Promise.all(runs.map((run) => run.finish()));
    const all = (field) => reports.flatMap((report) => report[field]);
    assert.deepEqual(
      all('sessions').filter(({ completed }) => !completed),
      [],
    );
    return { sessions: all('sessions'), succeeded: all('succeeded'), failures: all('failures') };
  };
}

/** Waits until all fifty clients have made a call on these servers from now on. */
export async function allCalling(servers) {
  const since = Date.now();
  const client = ({ tag }) => tag.replace(/-\d+$/, '');
  const calls = () =>
    servers.flatMap(({ ledger }) => ledger.calls()).filter(({ time }) => time > since);
  // The ledgers are long, and half of the clients run in this process.
  const seen = () => sleep(300).then(() => new Set(calls().map(client)).size === 50);
  await waitFor(seen, 'calls of 50 clients', 40_000);
}
