// The queue under overload, beside HAProxy's; and what waiting requests and many servers cost.
// Fails if a bound is missed.
import { execFileSync } from 'node:child_process';
import { range, rotate, sleep, times, waitFor } from '../lib/util.js';
import { memory } from './lib/crowd.js';
import { requireRouted } from './lib/match.js';
import { calls, cpuTime, duel, family, LOAD_CORE, median, metric } from './lib/rig.js';
import { openSessions, run, startBackend, startHaproxy } from './lib/rig.js';
import { startModule, startProxy } from './lib/rig.js';
import { Client, closedLoop, now, opening, openLoop, Server } from './lib/traffic.js';
import { sessionCall, sessionlessCall } from './lib/traffic.js';

const DURATION = 10_000;
const QUEUE_TIMEOUT = '5s';
const ROUNDS = Number(process.env.ROUNDS ?? 5);
const FLEET = 1000;

/** A shorter wait says more of the machine's scheduler than of a queue. */
const SHORTEST_WAIT = 10;

const missed = [];
let current;

const digits = (value) =>
  value === Infinity
    ? 'never'
    : String(Math.abs(value) < 100 ? +value.toPrecision(3) : Math.round(value));

const columns = (name, cells, bound) =>
  console.log(
    `${name.padEnd(52)}${range(3)
      .map((i) => (cells[i] ?? '').padStart(10))
      .join('')}  ${bound}`,
  );

function heading(name, ...titles) {
  current = name;
  console.log();
  columns(name, titles, 'bound');
}

/** The bound is on the last of `values`, unless `judged` is given. */
function row(name, values, { least, most, judged = values.at(-1) } = {}) {
  const holds = least === undefined ? most === undefined || judged <= most : judged >= least;
  const bound = least === undefined ? `at most ${most}` : `at least ${least}`;
  if (!holds) missed.push(`${current}: ${name}`);
  const verdict = (least ?? most) === undefined ? '' : `${bound}${holds ? '' : '  MISSED'}`;
  columns(`  ${name}`, values.map(digits), verdict);
}

const failures = (answers) => answers.flatMap(({ failure }) => failure ?? []);

function causes(answers) {
  const all = failures(answers);
  const count = (cause) => all.filter((other) => other === cause).length;
  return [...new Set(all)].map((cause) => `${cause}: ${count(cause)}`).join(', ');
}

function p99(answers) {
  const waits = answers.map(({ sent, began }) => began - sent).sort((a, b) => a - b);
  return waits[Math.ceil(0.99 * waits.length) - 1];
}

/**
 * Gives the module and HAProxy servers of these limits, and loads both at once. `prepare(client,
 * servers)` resolves to the load: a function from its end to the answers of each group of clients.
 */
async function contest(lab, name, limits, prepare, { workers = 1 } = {}) {
  const directives = `mcp_queue 1000 timeout=${QUEUE_TIMEOUT}; ${workers > 1 ? 'zone peers 1m;' : ''}`;
  const starts = [
    (backend) => startModule(lab, backend, { workers, directives }),
    (backend) => startHaproxy(lab, backend, `balance roundrobin\n  timeout queue ${QUEUE_TIMEOUT}`),
  ];
  const loads = await times(2, async (side) => {
    const servers = await Promise.all(limits.map((limit) => Server.create(lab, limit)));
    return prepare(new Client(await starts[side]({ servers })), servers);
  });
  const end = now() + DURATION;
  const sides = await Promise.all(loads.map((load) => load(end)));

  heading(name, 'module', 'HAProxy', 'ratio');
  const rate = (answers) => {
    const time = Math.max(...answers.map(({ ended }) => ended)) - (end - DURATION);
    return (1000 * (answers.length - failures(answers).length)) / time;
  };
  for (const group of Object.keys(sides[0])) {
    const both = sides.map((side) => side[group]);
    const [rates, waits] = [both.map(rate), both.map(p99)];
    const lost = both.map((answers) => failures(answers).length);
    const longer = waits[0] / Math.max(waits[1], SHORTEST_WAIT);
    row(`${group}: served a second`, [...rates, rates[0] / rates[1]], { least: 0.95 });
    row(`${group}: 99th percentile of waiting, ms`, [...waits, longer], { most: 1.5 });
    row(`${group}: timed out or refused`, lost, { most: lost[1], judged: lost[0] });
    if (lost[0]) console.log(`    ${causes(both[0])}`);
  }
  return { sides, end };
}

/** Milliseconds from a burst until no request waits, if that is before the load's `end`. */
function clearing(answers, end) {
  const burst = answers.filter((answer) => answer.burst);
  let clear = Math.max(...burst.map(({ began }) => began));
  for (const { sent, began } of [...answers].sort((a, b) => a.sent - b.sent)) {
    if (sent <= clear) clear = Math.max(clear, began);
  }
  return clear < end ? clear - burst[0].sent : Infinity;
}

/** Half of the servers' capacity is in use when a burst comes that alone would fill them. */
const burst = (requests) => async (lab, name) => {
  const { sides, end } = await contest(lab, name, [50, 50, 50, 50], async (client) => {
    const next = rotate(await requests(client));
    const extra = async () => ({ ...(await client.send(next())), burst: true });
    return async (end) => {
      const loads = [openLoop(client, next, 400, end), sleep(2000).then(() => times(200, extra))];
      return { calls: (await Promise.all(loads)).flat() };
    };
  });
  const spans = sides.map((side) => clearing(side.calls, end));
  row('until the burst has cleared, ms', spans, { most: 2000, judged: spans[0] });
};

/** A load of clients that each repeat one request. `groups` has the requests under each name. */
const repeat = (proxy, groups) => async (end) => {
  const group = async ([name, requests]) => [name, await closedLoop(proxy, requests, end)];
  return Object.fromEntries(await Promise.all(Object.entries(groups).map(group)));
};

const sessionCalls = async (client, count, time, server) =>
  (await client.open(count, server)).map((session) => sessionCall(session, time));

const untilQueued = (edge, count) =>
  waitFor(
    async () => (await metric(edge, /^nginx_mcp_queue_length/)) === count,
    `${count} requests to be queued`,
    60_000,
  );

const heap = (edge) => memory({ workers: () => family(edge).slice(1) });

/** Times the first result of 100 queued calls, once `comeBack(servers)` has brought a sound server. */
async function behindReplays(lab, name, comeBack) {
  const servers = await times(2, () => Server.create(lab));
  const directives = 'mcp_recover on; mcp_queue 1000 timeout=15s;';
  const edge = await startModule(lab, { servers }, { directives });
  const client = new Client(edge);
  const requests = await sessionCalls(client, 100);
  await Promise.all(servers.map((server) => server.kill()));
  const answers = requests.map((request) => client.send(request));
  await untilQueued(edge, answers.length);

  await comeBack(servers);
  const back = now();
  const { ended, failure } = await Promise.race(answers);
  row(name, [failure ? Infinity : ended - back], { most: 500 });
  await edge.kill();
}

/** An edge with `count` sessions on a server that is to die, and `ids` of those on the others. */
async function withDoomedServer(lab, backend, count) {
  const doomed = await Server.create(lab);
  const edge = await startModule(
    lab,
    { servers: [backend.servers[0], doomed] },
    { directives: `mcp_queue ${count} timeout=10m;`, size: '32m', connections: count + 2000 },
  );
  const client = new Client(edge);
  const sessions = await client.open(count, doomed);
  edge.ids = edge.file('ids', sessions.others.map(({ session }) => `${session}\n`).join(''));
  await doomed.kill();
  return { edge, client, sessions };
}

/** MiB that 60 queued retries of 4 MB add. `params(issue)` may have the server issue a state. */
async function queuedBodies(lab, params) {
  const server = await Server.create(lab);
  const directives = 'mcp_queue 100 timeout=10m;';
  const edge = await startModule(lab, { servers: [server] }, { directives });
  const client = new Client(edge);
  const issue = async (requestState) => {
    server.result = { resultType: 'input_required', requestState };
    const { body } = await client.send(sessionlessCall());
    const text = body.replace(/\r\n[\da-f]+\r\n/g, '');
    return /"requestState":"(ngx-mcp\.[^"]+)"/.exec(text)[1];
  };
  const request = sessionlessCall(0, await params(issue));
  await server.kill();

  const before = heap(edge);
  for (const i of range(60)) {
    client.send(request);
    await untilQueued(edge, i + 1);
  }
  const added = (heap(edge) - before) / 1024;
  await edge.kill();
  return added;
}

const REFUSED = 20;

/** Ends the measuring of an nginx that is far over its bounds. */
const PATIENCE = 3000;

/** A heap that never shrinks shows its peak. */
const KEEP_HEAP = { MALLOC_MMAP_MAX_: '0', MALLOC_TRIM_THRESHOLD_: String(2 ** 32) };

/** With the queue the requests wait together, and share the cost. Without, the dearest counts. */
async function refusedCost({ name, edge, client, requests, queued }) {
  const late = sleep(PATIENCE, 'late', { ref: false });
  const before = heap(edge);
  let cpu = 0;
  for (const batch of queued ? [requests] : requests.map((request) => [request])) {
    const start = cpuTime(edge);
    const answers = await Promise.race([Promise.all(batch.map((each) => client.send(each))), late]);
    // nginx frees a request after it has answered, and the kernel counts CPU once it sleeps.
    await sleep(10);
    cpu = Math.max(cpu, (cpuTime(edge) - start) / batch.length / 1000);
    if (answers === 'late') break;
    if (answers.some(({ failure }) => !failure || queued !== (failure === 'queue_timeout'))) {
      throw new Error(`${name} ended in ${causes(answers) || 'success'}`);
    }
  }
  row(`${name}: CPU, ms`, [cpu], { most: 5 });
  row(`${name}: memory, KiB`, [(heap(edge) - before) / (queued ? REFUSED : 1)], { most: 64 });
  await edge.kill();
}

execFileSync('taskset', ['-a', '-p', '-c', LOAD_CORE, String(process.pid)]);

await run(
  {
    burst: burst((client) => sessionCalls(client, 2000, 250)),

    'burst-sessionless': burst(() => [sessionlessCall(250)]),

    kinds: (lab, name) =>
      contest(lab, name, [4], async (client) =>
        repeat(client.proxy, {
          sessions: await sessionCalls(client, 50, 20),
          sessionless: range(50).map(() => sessionlessCall(20)),
          initialize: range(10).map(() => opening(20)),
        }),
      ),

    neighbour: (lab, name) =>
      contest(lab, name, [100, 4], async (client, [full, other]) =>
        repeat(client.proxy, {
          'the full server': await sessionCalls(client, 300, 250, full),
          'its neighbour': await sessionCalls(client, 6, 20, other),
        }),
      ),

    workers: (lab, name) =>
      contest(
        lab,
        name,
        [4],
        async (client) => repeat(client.proxy, { sessions: await sessionCalls(client, 100, 20) }),
        { workers: 4 },
      ),

    async replays(lab, name) {
      heading(name, 'module');
      await behindReplays(lab, 'first result beside four slow replays, ms', ([server]) => {
        let count = 0;
        server.initializeTime = () => (count++ < 4 ? 5000 : 0);
        return server.start();
      });
      await behindReplays(
        lab,
        'first result beside a server that hangs, ms',
        async ([hung, sound]) => {
          let count = 0;
          hung.initializeTime = () => ++count && 60_000;
          await hung.start();
          await waitFor(() => count, 'a replay');
          await sleep(250);
          await sound.start();
        },
      );
    },

    async backlog(lab, name) {
      const backend = await startBackend(lab);
      const [full, empty] = await times(2, () => withDoomedServer(lab, backend, 10_000));
      for (const [i, session] of full.sessions.entries()) {
        full.client.send(sessionCall(session));
        if (i % 250 === 249) await untilQueued(full.edge, i + 1);
      }

      // What the waiting costs by the second shows at a light load, and not at a full one.
      heading(name, '10,000', 'none', 'ratio');
      for (const [load, pause] of Object.entries({ full: 0, light: 50 })) {
        const rounds = await duel([full.edge, empty.edge], calls(5, pause), { rounds: ROUNDS });
        const costs = [0, 1].map((i) => median(rounds.map((round) => round[i].cpu)));
        const ratio = median(rounds.map(([one, other]) => one.cpu / other.cpu));
        row(`another server's call at ${load} load, us`, [...costs, ratio], { most: 1.1 });
      }
      await untilQueued(full.edge, full.sessions.length);
      await Promise.all([full.edge, empty.edge].map(requireRouted));
    },

    async bodies(lab, name) {
      const padding = { arguments: { text: 'x'.repeat(4_000_000) } };
      const plain = await queuedBodies(lab, () => padding);
      const retries = {
        'a small state': async (issue) => ({ ...padding, requestState: await issue('small') }),
        'a state of that size': async (issue) => ({ requestState: await issue('x'.repeat(3e6)) }),
      };
      heading(name, 'wrapped', 'no state', 'more');
      for (const [kind, params] of Object.entries(retries)) {
        const wrapped = await queuedBodies(lab, params);
        row(`60 queued of 4 MB, ${kind}, MiB`, [wrapped, plain, wrapped - plain], { most: 16 });
      }
    },

    async refusing(lab, name) {
      const backend = await startBackend(lab, { fleet: FLEET });
      const kinds = {
        initialize: () => opening(),
        sessionless: () => sessionlessCall(),
        session: sessionCall,
        'session with recovery': sessionCall,
      };
      const trials = [];
      for (const [kind, request] of Object.entries(kinds)) {
        for (const queued of [false, true]) {
          const directives = `mcp_queue ${queued ? '100 timeout=1s' : 'off'};
            mcp_recover ${kind.endsWith('recovery') ? 'on' : 'off'};`;
          const edge = await startModule(
            lab,
            { servers: backend.fleet },
            { directives, env: KEEP_HEAP },
          );
          const client = new Client(edge);
          const requests = (await client.open(REFUSED)).map((session) => request(session));
          await client.send(requests[0]);
          trials.push({
            name: `${kind}${queued ? ', queued' : ''}`,
            edge,
            client,
            requests,
            queued,
          });
        }
      }
      await backend.kill();
      heading(name, 'module');
      for (const trial of trials) await refusedCost(trial);
    },

    async fleet(lab, name) {
      const backend = await startBackend(lab, { fleet: FLEET });
      const options = { keepalive: 3 * FLEET };
      const proxies = [];
      for (const servers of [backend.fleet, backend.servers]) {
        proxies.push(await startModule(lab, { servers }, options));
        proxies.push(await startProxy(lab, { servers }, options));
      }
      await Promise.all(proxies.map((proxy) => openSessions(proxy, 5000)));

      heading(name, '1,000', 'three', 'more');
      const loads = { session: calls(), sessionless: () => ['sessionless'] };
      for (const [kind, words] of Object.entries(loads)) {
        const rounds = await duel(proxies, words, { rounds: ROUNDS, connections: 32 });
        const figures = (figure) => {
          const pairs = rounds.map((round) =>
            [0, 2].map((i) => figure(round[i].cpu, round[i + 1].cpu)),
          );
          const triples = pairs.map(([many, few]) => [many, few, many - few]);
          return range(3).map((i) => median(triples.map((triple) => triple[i])));
        };
        row(
          `${kind}: plain nginx, us`,
          figures((_, plain) => plain),
        );
        row(
          `${kind}: the module, us`,
          figures((edge) => edge),
        );
        row(
          `${kind}: times plain`,
          figures((edge, plain) => edge / plain),
          { most: 0.03 },
        );
      }
      await Promise.all([proxies[0], proxies[2]].map(requireRouted));
    },
  },
  { strict: true },
);

console.log(missed.length ? `\nMissed:\n  ${missed.join('\n  ')}` : '\nEvery bound holds.');
if (missed.length) process.exitCode = 1;
