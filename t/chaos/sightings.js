// Watches which backend sessions and edges Redis knows of, so that a loss can be traced to its fault.
import { createHash } from 'node:crypto';
import os from 'node:os';
import { sleep } from '../lib/util.js';

const PERIOD = 50;

// See docs/internals/storage.md.
const [LIVE, DORMANT] = [1, 2];
const [STATE, REVISION, BODY, STRINGS] = [1, 9, 45, 93];
const FIRST_REVISION = 65536;

/** A mark holds copies back for the first 1.5 s of its 60. */
const NEW_MARK = 58_500;

/** A script, since keys and values must be of one moment. */
const DUMP = `local found = {}
  for _, key in ipairs(redis.call('KEYS', 'mcp:1:{workers}:[sob]:*')) do
    local indexed = redis.call('ZSCORE', 'mcp:1:{workers}:seen', string.match(key, '[^:]*$'))
    found[#found + 1] = { key, redis.call('GET', key), indexed and 1 or 0 }
  end
  local marks = {}
  for _, mark in ipairs(redis.call('KEYS', 'mcp:1:{workers}:w:*')) do
    local missing = redis.call('EXISTS', (string.gsub(mark, ':w:', ':s:'))) == 0
    marks[#marks + 1] = missing and redis.call('PTTL', mark) > ${NEW_MARK} and mark or nil
  end
  return { found, redis.call('HKEYS', 'mcp:1:{workers}:edges'), marks }`;

/** How the names begin under which an edge lists its zones. */
function listedAs({ dir }) {
  const host = os.hostname().toLowerCase();
  const length = Buffer.alloc(4);
  length.writeUInt32BE(host.length);
  const hash = createHash('sha256').update('e').update(length).update(`${host}${dir}/nginx.conf`);
  return hash.digest('hex').slice(0, 24);
}

function parse([key, value, indexed], _, dump) {
  const orphan = key.includes(':o:');
  const record = Buffer.from(value, 'latin1').subarray(orphan ? 1 : 0);
  if (key.includes(':b:') || record.length < STRINGS) return [];

  const state = record[STATE];
  const revision = record.readUInt32BE(REVISION);
  const rebuilt = revision < FIRST_REVISION;
  const original = !orphan && !rebuilt && [LIVE, DORMANT].includes(state);
  const body = `:b:${record.toString('hex', BODY, BODY + 16)}`;
  const at = STRINGS + 4 + record.readUInt32BE(STRINGS);
  return {
    id: record.toString('latin1', at + 4, at + 4 + record.readUInt32BE(at)),
    mark: revision > FIRST_REVISION && key.replace(':s:', ':w:'),
    deletable: orphan || (state === LIVE && indexed === 1),
    original,
    replayable: original && dump.some(([other]) => other.endsWith(body)),
  };
}

function sight(last, seen) {
  if (!last) return { seen, since: seen, earlier: [] };
  if (!last.missed) return { ...last, seen };
  return { seen, since: seen, earlier: [...last.earlier, { since: last.since, seen: last.seen }] };
}

function noteRecords({ deletable, original, replayable }, records, marks, seen) {
  for (const [kind, byId] of Object.entries({ deletable, original, replayable })) {
    const held = records
      .filter((record) => record[kind])
      .map(({ id, mark }) => [id, { ...sight(byId[id], seen), mark }]);
    for (const sighting of Object.values(byId)) {
      if (sighting.missed && marks.includes(sighting.mark)) sighting.asked ??= seen;
      sighting.missed ??= Date.now();
    }
    Object.assign(byId, Object.fromEntries(held));
  }
}

/**
 * Returns what stays up to date from now on. Three tables have, by backend session id, when Redis was
 * last `seen` to hold a kind of record and, if it no longer does, when that was first `missed`. It had
 * held it `since` without a break, and `earlier` has the stretches before that. If a record
 * that has been changed is missing, `asked` is when Redis was seen to ask the edges for it.
 * `deletable` leads to a DELETE, `original` was not rebuilt from the id, and `replayable` is an
 * original whose initialize body is there too. `absences` has `seen` and `missed` for each `edge` that
 * dropped out of Redis's list, and when it was `back`.
 */
export function watchRedis(world) {
  const sightings = { deletable: {}, original: {}, replayable: {}, absences: [] };
  const listed = {};
  let watching = true;
  world.lab.closeFirst(() => (watching = false));

  function noteEdge(edge, present, seen) {
    const absence = sightings.absences.find((other) => other.edge === edge && !other.back);
    if (present) listed[edge] = seen;
    if (present && absence) absence.back = Date.now();
    if (!present && !absence) {
      sightings.absences.push({ edge, seen: listed[edge], missed: Date.now() });
    }
  }

  async function look() {
    const seen = Date.now();
    const [dump, names, marks] = await world.primary.command('EVAL', DUMP, 0).catch(() => []);
    if (!dump) return;
    noteRecords(sightings, dump.flatMap(parse), marks, seen);
    for (const edge of world.edges)
      noteEdge(
        edge.name,
        names.some((name) => name.startsWith(listedAs(edge))),
        seen,
      );
  }

  (async () => {
    while (watching) await look().then(() => sleep(PERIOD));
  })();
  return sightings;
}
