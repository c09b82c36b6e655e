// The ledger checks. Each returns its violations, as text.
import { initialize } from '../lib/client.js';
import { gauges } from '../lib/prometheus.js';
import { waitFor } from '../lib/util.js';
import { excuseFailure, excuseLeak, notWaitedFor, overlaps, useUnreported } from './excuses.js';
import { backendSessions, sessionsOf } from './history.js';
import { STREAM_CAP } from './world.js';

/** An edge remembers for an hour why a session ended. */
const TOMBSTONE_BYTES = 256;

/** What a zone keeps of each server, and of the one client address. */
const BOOKKEEPING_BYTES = 1024;

/** How far back a report of a failed request looks. */
const RECENT = 5000;

const distinct = (items) => [...new Set(items)].filter(Boolean);

const allSteps = ({ clients }) =>
  clients.flatMap((client) => client.steps.map((step) => ({ client, step })));

function wrongServer(world) {
  const strays = world.servers.flatMap(({ name, ledger }) => {
    const own = new Set(ledger.opened());
    const foreign = ledger.requests().filter(({ session }) => session && !own.has(session));
    return foreign.map(
      ({ session }) => `${name} got a request for ${session}, which is not its own`,
    );
  });
  const mixed = backendSessions(world).flatMap(({ id, requests }) => {
    const clients = distinct(requests.map(({ client }) => client));
    return clients.length > 1 ? [`${clients.join(' and ')} both reached ${id}`] : [];
  });
  const moved = world.clients.flatMap(({ name, steps }) => {
    const homes = distinct(steps.map(({ result }) => result?.session));
    return homes.length > 1 && !world.recover ? [`${name} was answered by ${homes}`] : [];
  });
  return [...strays, ...mixed, ...moved];
}

function ranTwice({ servers }) {
  const tags = servers.flatMap(({ ledger }) => ledger.calls().map(({ tag }) => tag));
  const repeated = tags.filter((tag, i) => tag && tags.indexOf(tag) !== i);
  return distinct(repeated).map((tag) => `the call ${tag} ran more than once`);
}

/** The log's entries of the calls that ended as `cancelled`, each with whether it was `sent`. */
export const cancelledCalls = ({ edges }) =>
  edges
    .flatMap((edge) => edge.accessLog({ mcp_outcome: 'cancelled' }))
    .map((entry) => ({ tag: entry.http_x_call, sent: /[1-9]/.test(entry.upstream_bytes_sent) }));

function ranCancelled(world) {
  const ran = new Set(world.servers.flatMap(({ ledger }) => ledger.calls().map(({ tag }) => tag)));
  return cancelledCalls(world)
    .filter(({ tag, sent }) => tag && !sent && ran.has(tag))
    .map(({ tag }) => `the call ${tag} was cancelled unsent, and ran`);
}

/** The periods in which a server saw a session in use, each with the request that began it. */
function uses(world, { requests, calls, streams: [opens, closes] }) {
  const steps = new Map(allSteps(world).map(({ step }) => [step.tag, step]));
  const before = (time, kind) => requests.findLast((r) => r.time <= time && kind(r));
  return [
    ...calls
      .filter(({ tag }) => steps.get(tag)?.result)
      .map(({ tag, time }) => ({
        request: before(time, ({ rpc }) => rpc === 'tools/call'),
        end: time + steps.get(tag).ms,
      })),
    ...opens.map(({ time }, i) => ({
      request: before(time, ({ method }) => method === 'GET'),
      end: Math.min(closes[i]?.time ?? Infinity, Date.now()),
    })),
  ];
}

function reapedInUse(world) {
  // nginx's clock stands still while it handles a batch of events.
  const earliest = world.idle - 250;

  return backendSessions(world).flatMap((session) => {
    const { id, reaped } = session;
    const use = uses(world, session).findLast(
      ({ request, end }) =>
        request.time <= reaped?.time &&
        reaped.time < end + earliest &&
        !useUnreported(world, request, end) &&
        !notWaitedFor(world, request.edge, reaped.time),
    );
    const asked = ({ client, step }) =>
      client.name === use.request.client && step.action === 'delete' && step.start <= reaped.time;
    if (!use || allSteps(world).some(asked)) return [];
    const when = `${reaped.time - use.end} ms after the end of a ${use.request.method}`;
    return [`${id} of ${use.request.client} was deleted at ${reaped.time}, ${when}`];
  });
}

/** What led up to a step, in ms from its start. A report is often all that is left of a run. */
function circumstances(world, client, { start, end }) {
  const recent = (time) => start - RECENT <= time && time <= end;
  const faults = world.faults
    .filter((fault) => overlaps(fault, start, end, RECENT))
    .map((fault) => {
      const edge = fault.edge ?? fault.isolated ?? fault.workerOf ?? fault.emptied ?? '';
      return `${fault.start - start}..${fault.end - start} ${fault.name} ${edge}`.trim();
    });
  const arrivals = sessionsOf(world, client).flatMap(({ id, server, requests }) =>
    requests
      .filter(({ time }) => recent(time))
      .map((r) => `${r.time - start} ${r.rpc ?? r.method} ${server}/${id.slice(0, 4)} ${r.edge}`),
  );
  return [`it took ${end - start} ms`, ...faults, ...arrivals].join('; ');
}

const failedCalls = (world) =>
  allSteps(world)
    .filter(({ client, step }) => step.error && !excuseFailure(world, client, step))
    .map(
      ({ client, step }) =>
        `${client.name} failed to ${step.action} at ${step.start}: ${step.error} (${circumstances(world, client, step)})`,
    );

/** `failedCalls` judges how each request of a burst ended. */
const lastingBacklog = ({ faults }) =>
  faults
    .filter(({ left }) => left)
    .map(
      ({ flooded, start, left: { queued, busy } }) =>
        `${flooded} did not clear the burst of ${start}: ${queued} queued, ${busy} unanswered`,
    );

const leakedSessions = (world) =>
  backendSessions(world)
    .filter((session) => session.live && !excuseLeak(world, session))
    .map(({ id, server, initialize }) => `${id} of ${initialize.client} is still on ${server}`);

async function leakedMemory({ edges }) {
  const served = distinct(
    edges.flatMap((edge) => edge.accessLog()).map((entry) => entry.mcp_session),
  ).length;
  const leaks = await Promise.all(
    edges.map(async (edge) => {
      const gauge = await gauges(edge);
      const used = gauge('zone_used_bytes') - edge.emptyZone;
      const allowed = served * TOMBSTONE_BYTES + BOOKKEEPING_BYTES;
      return used > allowed ? [`${edge.name} holds ${used} bytes, not ${allowed} at most`] : [];
    }),
  );
  return leaks.flat();
}

async function immortalKeys({ primary }) {
  const keys = await primary.keys();
  if (!keys.length) return ['Redis holds no key at all'];
  const lives = await primary.pipeline(keys.map((key) => ['PTTL', key]));
  return keys.filter((_, i) => lives[i] === -1).map((key) => `the key ${key} never expires`);
}

/** Every server must have no stream left, and room for as many new ones as its cap allows. */
async function leakedSlots({ servers, edges }, patience = 10_000) {
  const open = (server) => server.ledger.streams().open;
  const stale = servers.filter(open).map(({ name }) => `${name} still has a stream`);
  const homes = [];
  const sessions = [];
  const streams = [];

  for (let i = 0; homes.length < servers.length * STREAM_CAP; i++) {
    const session = await initialize(edges[Math.floor(i / 3) % edges.length]);
    const { server } = await session.whoami();
    sessions.push(session);
    if (homes.filter((home) => home === server).length === STREAM_CAP) continue;
    homes.push(server);
    streams.push(await session.listen());
  }

  const short = () => servers.filter((server) => open(server) < STREAM_CAP);
  await waitFor(() => !short().length, 'streams', patience).catch(() => {});
  const lost = short().map((server) => `${server.name} takes only ${open(server)} streams`);

  streams.forEach((stream) => stream.close());
  await Promise.all(sessions.map((session) => session.delete()));
  return [...stale, ...lost];
}

/** Of what has happened. */
export const HISTORY = {
  wrongServer,
  ranTwice,
  ranCancelled,
  reapedInUse,
  failedCalls,
  lastingBacklog,
};

/** Of what is left, which takes a while to go. */
export const REMAINS = { leakedSessions, leakedMemory };

/** For the very end; the last of them opens sessions of its own. */
export const FINAL = { immortalKeys, leakedSlots };

export async function violations(world, checks) {
  const found = [];
  for (const [name, check] of Object.entries(checks)) {
    found.push(...(await check(world)).map((text) => `${name}: ${text}`));
  }
  return found;
}
