// What the module does not promise. The checks excuse nothing else.
import { requestsOf } from './history.js';

/** From a server's answer until the edge has stored what it says. */
const STORING = 1000;

/** From Redis's return until an edge has written its cache back. */
const WRITE_BACK = 3000;

/** For an edge to report a session's use, and to notice that Redis is back. */
const REPORTING = 2000;

/** A request that waits in vain is excused only by a kill within this time. */
const SLOWEST_ANSWER = 5000;

const overlaps = (fault, start, end, after = 0) => fault.start <= end && start <= fault.end + after;

const killed = ({ faults }, worker, start, end) =>
  faults.some((fault) => fault.killed?.includes(worker) && overlaps(fault, start, end));

/** The worker died with the backend's id, so nobody can delete that session. */
const idNeverStored = (world, { initialize, opened, calls }) =>
  calls.length === 0 && killed(world, initialize.worker, opened - STORING, opened + STORING);

/**
 * Redis lost the record, or was away when it was made, and each edge that had it cached was killed
 * before it could write it back. `cachedBy(fault)` gives the requests that put it in a cache.
 */
function recordLost({ faults }, made, cachedBy) {
  const forgot = (request, deadline) =>
    faults.some((kill) => kill.edge === request.edge && overlaps(kill, request.time, deadline));

  return faults.some((fault) => {
    const deadline = fault.end + WRITE_BACK;
    return (
      fault.redis &&
      (fault.loses ? made <= deadline : overlaps(fault, made, made + STORING, REPORTING)) &&
      cachedBy(fault).every((request) => forgot(request, deadline))
    );
  });
}

/** Why a backend session may be left over, or false. */
export function excuseLeak(world, session) {
  if (idNeverStored(world, session)) return 'its id was never stored';
  const requests = [session.initialize, ...session.requests];
  return recordLost(world, session.opened, () => requests) && 'its record was lost';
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

/** A killed edge takes with it the use that it had not reported, and a worker its open requests. */
export function useUnreported(world, { edge, worker, time }, end) {
  const outages = world.faults.filter(({ redis }) => redis).sort((a, b) => a.start - b.start);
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
      (fault) => fault.redis && overlaps(fault, step.start, step.end, 12_000),
    );
    return recover && outage && 'no recovery without Redis';
  }

  if (!step.gone) return undefined;

  const requests = requestsOf(world, client.name).filter(({ time }) => time < step.start);
  const lastUse = client.steps.findLast((earlier) => {
    const request = requests.find(({ time }) => time >= earlier.start);
    return request && !earlier.error && !useUnreported(world, request, earlier.end);
  });
  const unused = step.end - (lastUse?.start ?? client.steps[0].start);
  const due = unused >= idle && !client.holdsStream;

  if (!recover) return due && 'the session was idle';

  const made = requests.findLast(({ rpc }) => rpc === 'initialize').time;
  // A record that is rebuilt from the id after the loss has no initialize to replay.
  const cachedBy = ({ start }) =>
    requests.filter(({ time }) => time >= made && time <= Math.max(start, made + STORING));
  if (recordLost(world, made, cachedBy)) return 'its record was lost';
  return due && unused >= idle + recover.keep && 'the session was dormant for too long';
}
