// A parked stream takes no step for a minute, so whatever concerns it must wake it.
import http from 'node:http';
import { nodeServer } from '../lib/generations.js';
import {
  assert,
  initialize,
  needsBuild,
  notification,
  range,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import {
  beats,
  ended,
  exited,
  Listener,
  onBothStores,
  oneEdge,
  REOPENER,
  Subscription,
  twoEdges,
} from '../lib/streams.js';
import { readText } from '../lib/util.js';

const worker = shared((lab) => lab.typescript());
const DEBUG = needsBuild('debug');
const NO_SLOTS = 'mcp_max_streams per_server=0;';

/** Options for edges, and a wait until that many of their streams have begun to rest. */
function watch(lab) {
  const file = lab.file('debug.log', '');
  const resting = () => new Set(readText(file).match(/\d+#\d+: \*\d+(?= .*stream rests)/g));
  const rest = (count) => waitFor(() => resting().size >= count, `${count} streams to rest`);
  return [{ location: `error_log ${file} debug_http;` }, rest];
}

onBothStores('streams at rest get their slot, end and are replaced', DEBUG, async (lab, start) => {
  const [server, [options, rest]] = [await worker(), watch(lab)];
  const upstream = 'mcp_max_streams per_server=1;';
  const edges = await start({ servers: [server], upstream, ...options });
  const via = edges.at(-1);
  const [first, next, deleted, replaced] = await times(
    4,
    () => Listener.start(server, edges[0]),
    1,
  );
  await rest(3);

  await deleted.session.delete({ via });
  await ended(deleted.stream, 'session_deleted');

  await replaced.session.listen({ via });
  await ended(replaced.stream, 'stream_replaced');

  first.stream.close();
  await waitFor(() => next.attached || replaced.attached, 'the slot to be taken');
});

onBothStores('a call wakes an idle stream at rest', DEBUG, async (lab, start) => {
  const [server, [options, rest]] = [await worker(), watch(lab)];
  const upstream = 'mcp_stream_idle_timeout 1s;';
  const edges = await start({ servers: [server], upstream, ...options });
  const listener = await Listener.start(server, edges[0]);
  await rest(1);
  await listener.session.whoami({ via: edges.at(-1) });
  await waitFor(() => listener.attachments === 2, 'the stream to be attached again');
});

test('a reload ends a stream at rest, and keeps one that would not be back', DEBUG, async (lab) => {
  const [server, [options, rest]] = [await worker(), watch(lab)];
  const [edge] = await oneEdge(lab, { servers: [server], upstream: NO_SLOTS, ...options });
  const [leaves, stays] = await times(2, (i) => Listener.start(server, edge, i ? {} : REOPENER));
  await rest(2);

  const old = edge.workers();
  await edge.reload();
  await ended(leaves.stream, 'stream_shutdown');
  await beats(stays.stream, 15);
  stays.stream.close();
  await exited(edge, old);
});

test('listens at rest take the slots of another server, in turn', DEBUG, async (lab) => {
  const servers = await times(2, () => nodeServer(lab, 'subscriptions'));
  const [options, rest] = watch(lab);
  const upstream = 'mcp_max_streams per_server=1;';
  const [edge] = await oneEdge(lab, { servers, upstream, ...options, workers: 1 });
  const all = await times(8, () => Subscription.acknowledged(servers[1], edge), 1);
  await rest(3);

  // The first server's one slot stays taken.
  for (let i = 0; i < 7; i++) {
    const next = await waitFor(() => all.find((one) => one.attached), `listen ${i} to be attached`);
    all.splice(all.indexOf(next), 1)[0].stream.close();
  }
});

test('a stream at rest ends with a session that its zone had dropped', DEBUG, async (lab) => {
  const [server, [options, rest]] = [await lab.scripted(), watch(lab)];
  const [small, other] = await twoEdges(lab, {
    servers: [server],
    affinity: 'size=256k',
    upstream: `${NO_SLOTS} mcp_idle_timeout 30m ignore_streams;`,
    ...options,
  });
  const session = await initialize(small);
  const stream = await session.listen();
  await rest(1);

  const agent = new http.Agent({ keepAlive: true });
  lab.closeFirst(() => agent.destroy());
  await times(800, () => initialize(small, { agent }), 8);
  await session.delete({ via: other });
  await ended(stream, 'session_deleted');
});

test('a stream at rest ends with its session though the notice is lost', DEBUG, async (lab) => {
  const [server, [options, rest]] = [await lab.scripted(), watch(lab)];
  const [edge] = await oneEdge(lab, {
    servers: [server],
    upstream: NO_SLOTS,
    http: 'keepalive_requests 10000; add_header X-Pid $pid always;',
    ...options,
  });
  const session = await initialize(edge);
  const stream = await session.listen();
  const pid = stream.headers['x-pid'];
  const elsewhere = await waitFor(async () => {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    lab.closeFirst(() => agent.destroy());
    const busy = await initialize(edge, { agent });
    return busy.initializeAnswer.headers['x-pid'] !== pid && busy;
  }, 'a connection to the other worker');
  await rest(1);

  // More notices follow than the zone keeps for a worker that has stalled.
  process.kill(Number(pid), 'SIGSTOP');
  try {
    await session.delete(elsewhere.options);
    for (const requestId of range(1100)) {
      await elsewhere.post(notification('notifications/cancelled', { requestId }));
    }
  } finally {
    process.kill(Number(pid), 'SIGCONT');
  }
  await ended(stream, 'session_deleted');
});

test('a stream at rest counts for its client in a Redis that was emptied', DEBUG, async (lab) => {
  const [server, redis, [options, rest]] = [await worker(), await lab.redis(), watch(lab)];
  const upstream = 'mcp_max_streams per_server=0 per_client=1;';
  const [edge] = await twoEdges(lab, { servers: [server], redis, upstream, ...options });
  await Listener.start(server, edge);
  await rest(1);

  await redis.command('FLUSHALL');
  await waitFor(async () => (await redis.keys('*:l:*')).length, "the client's streams");
});

test('streams whose sessions outgrow the zone read them once a second', async (lab) => {
  const [server, redis] = [await lab.scripted(), await lab.redis()];
  const edge = await lab.edge({
    servers: [server],
    redis: redis.patient,
    affinity: 'size=256k',
    upstream: `${NO_SLOTS} mcp_idle_timeout 30m ignore_streams;`,
    location: 'mcp_heartbeat 1s;',
  });
  const streams = await times(800, async () => (await initialize(edge)).listen(), 8);
  const scripts = async () =>
    Number((await redis.command('INFO', 'commandstats')).match(/evalsha:calls=(\d+)/)[1]);

  await beats(streams[0], 2);
  const [before, began] = [await scripts(), Date.now()];
  await beats(streams[0], 3);
  const rate = (((await scripts()) - before) * 1000) / (Date.now() - began);
  assert.ok(rate < streams.length * 1.2, `${rate} scripts a second`);
});
