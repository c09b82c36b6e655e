// nginx's memory and CPU under listening streams. Fails if a figure misses its bound.
// Usage: node t/bench/streams.js [STREAMS]
import http from 'node:http';
import { initialize, notification } from '../lib/client.js';
import { readText, sleep, times, waitFor } from '../lib/util.js';
import { assertOpen, listen, measureEach, memory, report, sessions } from './lib/crowd.js';

const STREAMS = Number(process.argv[2] ?? 15_000);
const ROUNDS = 1000;
const WARM_UP = 50;
const HEARTBEAT = 15_000;

/** Streams that are measured together, so that a leak of a few bytes a round fills whole pages. */
const CROWD = 20;

if (!Number.isInteger(STREAMS) || STREAMS < 1) {
  console.error(`the number of streams must be a positive integer, not "${process.argv[2]}"`);
  process.exit(2);
}

/** A server that keeps no request, and gives its GETs to `onGet`. */
function backend(lab, onGet) {
  return lab.scripted((exchange) => {
    exchange.backend.requests.length = 0;
    if (exchange.method === 'GET') return onGet(exchange);
    return exchange.rpc === 'initialize' ? exchange.open(crypto.randomUUID()) : exchange.normal();
  });
}

async function crowd(lab, edge) {
  const ids = await sessions(edge, CROWD);
  return times(CROWD, (i) => listen(lab, edge, ids[i]));
}

/** The percentage of a core that the workers use over one period of the heartbeat. */
async function load(edge) {
  const used = () =>
    edge.workers().reduce((sum, pid) => sum + parseInt(readText(`/proc/${pid}/schedstat`), 10), 0);
  const before = used();
  await sleep(HEARTBEAT);
  return ((used() - before) / 1e6 / HEARTBEAT) * 100;
}

async function parked(lab, store) {
  let gets = 0;
  const server = await backend(lab, (exchange) => (gets++, exchange.stream()));
  const [edge] = await lab.edges(1, {
    servers: [server],
    redis: store === 'Redis' && `${(await lab.redis()).url} timeout=5s`,
    workers: 2,
    connections: Math.ceil(STREAMS * 0.55) + 500,
    affinity: 'size=64m',
    upstream: `mcp_max_streams per_server=0 parked=${STREAMS};`,
  });
  const ids = await sessions(edge, STREAMS);
  const before = memory(edge);
  // Clients come one by one, so their heartbeats are spread over the period.
  const began = Date.now();
  const inTurn = (i) => sleep(Math.max(began + (HEARTBEAT * i) / STREAMS - Date.now(), 0));
  const streams = await times(STREAMS, (i) => inTurn(i).then(() => listen(lab, edge, ids[i])), 64);
  await waitFor(() => streams.every(({ beats, ended }) => beats || ended), 'heartbeats', 60_000);
  assertOpen(streams);

  const after = memory(edge);
  const name = `${STREAMS} parked streams, ${store}`;
  report(`${name}: added by each`, (after - before) / STREAMS, 'KiB', 16);
  report(`${name}: all of nginx, for each`, after / STREAMS, 'KiB');
  report(`${name}: CPU at rest`, await load(edge), '% of a core');
  report(`${name}: GETs at the backend`, gets, '', 0);
}

async function growth(name, edge, streams, rounds) {
  await waitFor(() => rounds() >= WARM_UP, name, 60_000);
  const before = memory(edge);
  const target = rounds() + ROUNDS;
  await waitFor(() => rounds() >= target, name, 900_000);
  assertOpen(streams);
  report(
    `${ROUNDS} ${name} on each of ${CROWD} streams: growth`,
    memory(edge) - before,
    'KiB',
    128,
  );
}

async function heartbeats(lab) {
  const server = await backend(lab, (exchange) => exchange.stream());
  const upstream = `mcp_max_streams per_server=${CROWD / 2};`;
  const edge = await lab.edge({ servers: [server], upstream, location: 'mcp_heartbeat 5ms;' });
  const streams = await crowd(lab, edge);
  await growth('heartbeats', edge, streams, () => Math.min(...streams.map(({ beats }) => beats)));
}

/** Each attachment carries one event, is parked at the next keep-alive, and is woken by a call. */
async function attachments(lab) {
  const counts = new Map();
  const clients = new Map();
  let failure;
  const server = await backend(lab, (exchange) => {
    const { session, res } = exchange;
    counts.set(session, (counts.get(session) ?? 0) + 1);
    res.on('close', () =>
      clients
        .get(session)
        .whoami()
        .catch((error) => (failure = error)),
    );
    exchange.stream();
    exchange.event(notification('notifications/tools/list_changed'));
    const keepAlive = setInterval(() => res.write(': keep-alive\n\n'), 3);
    res.on('close', () => clearInterval(keepAlive));
  });
  const edge = await lab.edge({ servers: [server], upstream: 'mcp_stream_idle_timeout 1ms;' });
  const agent = new http.Agent({ keepAlive: true });
  lab.closeFirst(() => agent.destroy());
  const streams = await times(CROWD, async () => {
    const client = await initialize(edge, { agent });
    const { session } = await client.whoami();
    clients.set(session, client);
    counts.set(session, 0);
    return listen(lab, edge, client.id);
  });
  await growth('re-attachments', edge, streams, () => {
    if (failure) throw failure;
    return Math.min(...counts.values());
  });
}

async function stalledReader(lab) {
  const exchanges = [];
  const server = await backend(lab, (exchange) => (exchanges.push(exchange), exchange.stream()));
  const edge = await lab.edge({
    servers: [server],
    upstream: 'mcp_max_streams per_server=1;',
    location: 'send_timeout 3s;',
  });
  const streams = await times(2, async () => listen(lab, edge, (await initialize(edge)).id), 1);
  const before = memory(edge);
  const began = Date.now();
  const event = notification('notifications/message', { level: 'info', data: 'x'.repeat(1000) });
  let peak = before;

  streams[0].socket.pause();
  while (exchanges.length < 2 && Date.now() - began < 30_000) {
    const [flood] = exchanges;
    for (let i = 0; i < 5000 && flood.res.writableLength < 1 << 20; i++) flood.event(event);
    await sleep(10);
    peak = Math.max(peak, memory(edge));
  }
  const name = 'a flooded client that stops reading';
  report(`${name}: peak growth`, peak - before, 'KiB', 1024);
  report(`${name}: slot freed (send_timeout 3s)`, (Date.now() - began) / 1000, 's', 10);
}

await measureEach([
  (lab) => parked(lab, 'shared memory'),
  (lab) => parked(lab, 'Redis'),
  heartbeats,
  attachments,
  stalledReader,
]);
