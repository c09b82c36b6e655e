// What the module does not promise. The checks excuse nothing else.
import { requestsOf, sessionsOf } from './history.js';

/** From a server's answer until the edge has stored what it says. */
const STORING = 1000;

/** For an edge to connect to Redis again, or for a worker to take over from a dead one. */
const RESUMING = 2000;

/** For an edge to look for keys that Redis has dropped without a sign. */
const NOTICING = 2500;

/** For which a Redis that evicts refuses an outdated copy, so that a newer one can come first. */
const ASKING = 1500;

/** Between two of an edge's looks for sessions that it lacks. */
const LOOKING = 1000;

/** For an edge to report a session's use, and to notice that Redis is back. */
const REPORTING = 2000;

/** From Redis's decision to reap a session until its server has the DELETE, or it is sighted. */
const REAPING = 250;

/** From the end of a handshake until an edge has answered the client's GET. */
const FIRST_GET = 250;

/** A request that waits in vain is excused only by a kill within this time. */
const SLOWEST_ANSWER = 5000;

export const overlaps = (fault, start, end, after = 0) =>
  fault.start <= end && start <= fault.end + after;

const killed = ({ faults }, worker, start, end) =>
  faults.some((fault) => fault.killed?.includes(worker) && overlaps(fault, start, end));

/** The worker died with the backend's id, so nobody can delete that session. */
const idNeverStored = (world, { initialize, opened, calls }) =>
  calls.length === 0 && killed(world, initialize.worker, opened - STORING, opened + STORING);

/** From when to when a fault keeps an edge from writing to Redis, if it does. */
function hindrance(fault, edge) {
  const hinders =
    fault.redis && !fault.harmless ? (fault.isolated ?? edge) === edge : fault.workerOf === edge;
  return hinders && { start: fault.start, end: fault.end + (fault.connected ? 0 : RESUMING) };
}

const hindrances = ({ faults }, edge) =>
  faults.flatMap((fault) => hindrance(fault, edge) || []).sort((a, b) => a.start - b.start);

const hindered = (world, edge, time) =>
  hindrances(world, edge).some((period) => overlaps(period, time, time));

/** The time by which an edge must have stored a record that Redis has lacked since `since`. */
const storedBy = (world, edge, since) =>
  hindrances(world, edge).reduce(
    (by, { start, end }) => (start <= by ? Math.max(by, end + STORING) : by),
    since + STORING,
  );

/** Whether Redis never held a record, up to `loss`, for as long as a new zone may take to read it. */
const tooBrief = (world, edge, kill, { since, earlier }, loss) =>
  [...earlier, { since, seen: loss.start }].every(
    (held) =>
      storedBy(world, edge, held.since > kill.end ? held.since + LOOKING : kill.end) >= held.seen,
  );

/**
 * Redis never had the record, or it vanished during a fault that loses data; and each edge that one
 * of `requests` made cache it lost its zone before it could store it. Without a `sighting` the record
 * was never seen in Redis.
 */
function recordLost(world, sighting, requests) {
  const { seen, missed, asked } = sighting ?? {};
  const loss = world.faults.findLast((fault) => fault.loses && overlaps(fault, seen, missed));
  if (sighting && !loss) return false;

  return requests.every(({ edge, time }) => {
    const since = Math.max(time, loss?.start ?? 0) + (loss?.harmless ? NOTICING : 0);
    const heldBack = asked <= storedBy(world, edge, since) && world.evicts;
    const taken = Math.max(since, heldBack ? asked + ASKING + NOTICING : 0);
    const deadline = storedBy(world, edge, taken);
    return world.faults.some(
      (kill) =>
        (kill.edge ?? kill.emptied) === edge &&
        overlaps(kill, time, deadline) &&
        (!loss || tooBrief(world, edge, kill, sighting, loss)),
    );
  });
}

/** Why a backend session may be left over, or false. */
export function excuseLeak(world, session) {
  const sighting = world.sightings.deletable[session.id];
  if (!sighting && idNeverStored(world, session)) return 'its id was never stored';
  const requests = [session.initialize, ...session.requests];
  return recordLost(world, sighting, requests) && 'its record was lost';
}

/** Recovery needs the original record and its initialize body. Each edge that has read them caches both. */
function replayLost(world, client, requests, step) {
  const sessions = sessionsOf(world, client);
  const last = (table) =>
    sessions.flatMap(({ id }) => table[id] ?? []).sort((a, b) => b.seen - a.seen)[0];
  const [original, replayable] = [world.sightings.original, world.sightings.replayable].map(last);
  if (replayable?.seen > step.end) return false;

  const [opener] = requests;
  const readers = requests.filter(
    (r) => r.time <= original?.seen && !hindered(world, r.edge, r.time),
  );

  return (
    recordLost(world, original, [opener, ...readers]) ||
    (original?.seen > (replayable?.seen ?? 0) &&
      recordLost(world, replayable, [opener, ...readers]))
  );
}

/** Redis waits for an edge that is cut off, unless it lost its list of edges at about that time. */
const unknownToRedis = ({ faults }, edge, start, end) =>
  faults.some(
    (cut) =>
      cut.isolated === edge &&
      overlaps(cut, start, end, REPORTING) &&
      faults.some(
        (loss) => loss.loses && overlaps(loss, cut.start, cut.end + REPORTING, REPORTING),
      ),
  );

/** At the time of a DELETE, a fault had lost this edge from Redis's list, and it could not be back. */
export const notWaitedFor = (world, edge, time) =>
  hindered(world, edge, time) &&
  world.sightings.absences.some(
    (absence) =>
      absence.edge === edge &&
      absence.missed - REAPING <= time &&
      time <= (absence.back ?? Infinity) + REAPING &&
      world.faults.some((fault) => fault.loses && overlaps(fault, absence.seen, absence.missed)),
  );

/** A killed edge takes with it the use that it had not reported, and a worker its open requests. */
export function useUnreported(world, { edge, worker, time }, end) {
  const outages = world.faults
    .filter(({ redis, harmless }) => redis && !harmless)
    .sort((a, b) => a.start - b.start);
  const reported = outages.reduce(
    (by, fault) => (overlaps(fault, end, by, REPORTING) ? fault.end + REPORTING : by),
    end + REPORTING,
  );
  return (
    killed(world, worker, time, end) ||
    unknownToRedis(world, edge, time, end) ||
    world.faults.some((kill) => kill.edge === edge && overlaps(kill, time, reported))
  );
}

/** The official client does not try again if its first GET fails, and then holds no stream. */
const firstGetCut = ({ faults }, { steps: [open] }, requests) =>
  !requests.some(({ method }) => method === 'GET') &&
  faults.some((fault) => fault.killed && overlaps(fault, open.end, open.end + FIRST_GET));

/** Whether a server had the request that failed. That of a `cancel` may be its notification. */
function arrived(world, { name }, { action, tag }) {
  if (action === 'delete') return requestsOf(world, name).some(({ method }) => method === 'DELETE');

  const ran = tag && world.servers.some(({ ledger }) => ledger.calls({ tag }).length);
  const failed = (edge) =>
    edge.accessLog({ http_x_call: tag, mcp_outcome: 'server_failed' }).length;
  return ran && (action === 'call' || world.edges.some(failed));
}

const requestsBefore = (world, { name }, { start }) =>
  requestsOf(world, name).filter(({ time }) => time < start);

/** The last of a client's steps that Redis can have known of, by a DELETE that `reaped` its session. */
function lastUse(world, client, requests, reaped) {
  const known = client.steps.findLast((earlier) => {
    const request = requests.find(({ time }) => time >= earlier.start);
    if (!request || earlier.error || useUnreported(world, request, earlier.end)) return false;
    return !(reaped && notWaitedFor(world, request.edge, reaped.time));
  });
  return known ?? client.steps[0];
}

/** The DELETE of a session that was due met a call, of which two faults had kept Redis ignorant. */
function reapedUnder(world, client, step) {
  const isCall = ({ tag }) => tag === step.tag;
  const { reaped, requests } =
    sessionsOf(world, client).find(({ calls }) => calls.some(isCall)) ?? {};
  const call = requests?.find(({ rpc, time }) => rpc === 'tools/call' && time >= step.start);
  if (!call || !reaped || reaped.time < call.time || reaped.time > step.end) return false;

  const { edge, time } = call;
  const earlier = requestsBefore(world, client, step);
  const due = lastUse(world, client, earlier, reaped).end + world.idle - REAPING;
  const unlisted =
    notWaitedFor(world, edge, reaped.time) && unknownToRedis(world, edge, time, reaped.time);

  // Its zone was too new to have read the record while that was live.
  const routedById =
    hindered({ faults: world.faults.filter(({ redis }) => redis) }, edge, time) &&
    world.faults.some(
      (kill) =>
        (kill.edge ?? kill.emptied) === edge &&
        kill.start <= time &&
        storedBy(world, edge, kill.end) >= due,
    );
  return !client.holdsStream && ((unlisted && reaped.time >= due) || (routedById && time >= due));
}

/** Why a client's step may have failed, or undefined. */
export function excuseFailure(world, client, step) {
  const { faults, recover, idle } = world;

  if (!step.reason && !step.gone) {
    const broken = /ECONNRE|EPIPE|reset|hang up|other side closed|terminated|timed out|: 200 $/;
    const expected = Math.min(step.end, step.start + (step.ms ?? 0) + SLOWEST_ANSWER);
    const kill = faults.some((fault) => fault.killed && overlaps(fault, step.start, expected));
    return broken.test(step.error) && kill && 'nginx was killed';
  }

  if (step.reason === 'store_unavailable') {
    // For 10 s after Redis has lost data, an edge cannot tell a moved session from a lost one.
    const outage = faults.some(
      (fault) => fault.redis && !fault.harmless && overlaps(fault, step.start, step.end, 12_000),
    );
    return recover && outage && 'no recovery without Redis';
  }

  if (step.reason === 'server_failed') {
    if (reapedUnder(world, client, step)) return 'its session was idle, as far as Redis knew';

    // The kernel resets the connections that a listener had yet to accept when it closed.
    const closing = faults.some(
      ({ start, refusing }) => step.start <= refusing && step.end >= start,
    );
    return closing && !arrived(world, client, step) && 'its server stopped listening';
  }

  if (!step.gone) return undefined;

  const requests = requestsBefore(world, client, step);
  const { reaped } = sessionsOf(world, client).at(-1) ?? {};
  const unused = step.end - lastUse(world, client, requests, reaped).start;
  const due = unused >= idle && (!client.holdsStream || firstGetCut(world, client, requests));

  if (!recover) return due && 'the session was idle';

  if (replayLost(world, client, requests, step)) return 'its record was lost';
  return due && unused >= idle + recover.keep && 'the session was dormant for too long';
}
