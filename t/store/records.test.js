// Records as nginx finds them in Redis: those of version 1, and those that it cannot read.
import { createHash, createHmac, hkdfSync } from 'node:crypto';
import fs from 'node:fs';
import {
  assert,
  assertNotFound,
  assertOutcome,
  initialize,
  initializeRequest,
  repoPath,
  request,
  rpc,
  Session,
  test,
  times,
  waitFor,
} from '../lib/harness.js';

const UNREADABLE = 'holds a record that is corrupt or of a newer format';
const PREFIX = 'mcp:1:{workers}:';
const HOUR = 3_600_000;
const SECRET = repoPath('t/fixtures/v1/secret');

// In an id: the offset of the route, and the length of the MAC.
const ROUTE = 4;
const MAC = 16;

// Offsets in a record.
const CLIENT = 29;
const CREDENTIALS = 61;
const STRINGS = 93;

function table(name) {
  const text = fs.readFileSync(repoPath(`t/fixtures/v1/${name}.tsv`), 'utf8');
  const [head, ...rows] = text.split('\n').flatMap((line) => (line ? [line.split('\t')] : []));
  return rows.map((row) => Object.fromEntries(head.map((column, i) => [column, row[i]])));
}

const ids = table('ids');
const [live, dormant, ended, task] = table('records');

function counted(text) {
  const length = Buffer.alloc(4);
  length.writeUInt32BE(Buffer.byteLength(text));
  return Buffer.concat([length, Buffer.from(text)]);
}

const hash = (domain, first, second = '') =>
  createHash('sha256')
    .update(domain)
    .update(counted(first))
    .update(second)
    .digest()
    .subarray(0, 16);

const keyOf = (id, domain = 's') => `${PREFIX}s:${hash(domain, id).toString('hex')}`;

const store = (redis, key, bytes) =>
  redis.command('SET', key, bytes.toString('latin1'), 'PX', HOUR);

/** A fixture's bytes, with a server, an owner and credentials that the test has. */
function relocated({ record, server }, { address }, owner) {
  const bytes = Buffer.from(record, 'hex');
  if (owner) hash('o', owner).copy(bytes, CLIENT);
  bytes.fill(0, CREDENTIALS, CREDENTIALS + 16);
  const rest = bytes.subarray(STRINGS + counted(server).length);
  return Buffer.concat([bytes.subarray(0, STRINGS), counted(address), rest]);
}

async function startVersion1(lab, server, { owner = '', ...options }) {
  const redis = await lab.redis();
  const [edge] = await lab.edges(1, {
    servers: [server],
    redis: `${redis.url} timeout=5s`,
    secrets: [SECRET],
    location: `mcp_owner "${owner}$http_x_stranger";`,
    ...options,
  });
  return { redis, edge };
}

const sessionOf = (edge, { id }) => new Session(edge, { id });

/** A fixture's id as it would be for another server, by the format in docs/internals/formats.md. */
function readdressed({ id, namespace, owner }, address) {
  const secret = fs.readFileSync(SECRET, 'utf8').trimEnd();
  const keys = Buffer.from(hkdfSync('sha256', secret, namespace, 'ngx_http_mcp_module keys 1', 99));
  const [signing, routing] = [keys.subarray(3, 35), keys.subarray(35, 67)];

  const fields = Buffer.from(id, 'base64url').subarray(0, -MAC);
  hash('R', routing, address).copy(fields, ROUTE, 0, 8);
  const mac = createHmac('sha256', signing).update(counted(owner)).update(fields).digest();
  return Buffer.concat([fields, mac.subarray(0, MAC)]).toString('base64url');
}

test('a version 1 id with no record routes itself', async (lab) => {
  // The fixtures' addresses may be taken here. That this gives each fixture back for its own address
  // shows that the id below is of version 1 too.
  for (const fixture of ids) assert.equal(readdressed(fixture, fixture.server), fixture.id);

  const [other, server] = await times(2, () => lab.scripted());
  const { edge } = await startVersion1(lab, server, { servers: [other, server] });
  const session = new Session(edge, { id: readdressed(ids[0], server.address) });

  for (const answer of await times(3, () => session.whoami(), 1)) {
    assert.deepEqual(answer, { server: server.name, session: ids[0]['backend id'] });
  }
});

for (const id of ids) {
  test(`the version 1 id for ${id.server} finds its version 1 record`, async (lab) => {
    const server = await lab.scripted();
    const options = { owner: id.owner, affinity: `name=${id.namespace}` };
    const { redis, edge } = await startVersion1(lab, server, options);
    const key = keyOf(id.id).replace('workers', id.namespace);
    const record = relocated(live, server, id.owner);
    if (!id.owner) record[2] &= ~1; // the flag that says it has an owner
    await store(redis, key, record);

    const stranger = sessionOf(edge, id).with({ headers: { 'x-stranger': 'yes' } });
    await assertNotFound(await stranger.call(), 'id_forged_or_foreign');
    for (const answer of await times(2, () => sessionOf(edge, id).whoami(), 1)) {
      assert.deepEqual(answer, { server: server.name, session: live['backend id'] });
    }
    assert.deepEqual(edge.errorLog(UNREADABLE), []);
  });
}

test('a version 1 tombstone says why its session ended', async (lab) => {
  const server = await lab.scripted();
  const { redis, edge } = await startVersion1(lab, server, { owner: ids[1].owner });
  await store(redis, keyOf(ids[1].id), relocated(ended, server, ids[1].owner));

  await assertNotFound(await sessionOf(edge, ids[1]).call(), 'session_deleted');
  assert.equal(server.requests.length, 0);
});

test('a dormant version 1 session wakes', async (lab) => {
  const server = await lab.scripted();
  const { redis, edge } = await startVersion1(lab, server, { upstream: 'mcp_recover on;' });
  const key = keyOf(ids[0].id);
  await store(redis, key, relocated(dormant, server));

  // This record is of a server that keeps no sessions, so there is nothing to replay.
  assert.deepEqual(await sessionOf(edge, ids[0]).whoami(), { server: server.name });
  const state = async () => (await redis.command('GET', key)).charCodeAt(1);
  await waitFor(async () => (await state()) === Number(live.state), 'a live record');
});

test('a version 1 session that its server has lost is recovered', async (lab) => {
  const server = await lab.scripted((exchange) =>
    exchange.session === live['backend id']
      ? exchange.reply(404, 'Session not found')
      : exchange.normal(),
  );
  const options = { owner: ids[1].owner, upstream: 'mcp_recover on;' };
  const { redis, edge } = await startVersion1(lab, server, options);
  const body = Buffer.from(JSON.stringify(initializeRequest()));
  await store(redis, keyOf(ids[1].id), relocated(live, server, ids[1].owner));
  await store(redis, `${PREFIX}b:${live.body}`, body);

  const answer = await sessionOf(edge, ids[1]).call();
  assert.equal(answer.value.session, `${server.name}-2`);
  assert.deepEqual(server.requests[1].body, body);
  await assertOutcome(answer, 'recovered');
});

test('a version 1 task is routed to its server', async (lab) => {
  const [other, server] = await times(2, () => lab.scripted());
  const options = { servers: [other, server], upstream: 'mcp_tasks on;' };
  const { redis, edge } = await startVersion1(lab, server, options);
  await store(redis, keyOf('task-1', 't'), relocated(task, server));

  const poll = () => request(edge, { body: rpc('tasks/get', { taskId: 'task-1' }) });
  for (const answer of await times(3, poll, 1)) {
    assert.equal(answer.value.server, server.name);
    await assertOutcome(answer, 'task_routed');
  }
});

const changed =
  (offset, ...bytes) =>
  (record) => {
    const copy = Buffer.from(record);
    copy.set(bytes, offset);
    return copy;
  };

const DAMAGE = {
  'of a newer format': changed(0, 2),
  'that is cut short': (record) => record.subarray(0, -1),
  'of one byte': (record) => record.subarray(0, 1),
  'that is too long': (record) => Buffer.concat([record, Buffer.from('x')]),
  'in an unknown state': changed(1, 9),
  'with a length beyond its end': changed(STRINGS, 0xff, 0xff, 0xff, 0xff),
  'with a line break in its server': changed(STRINGS + 5, 13, 10),
  'that is a megabyte of text': () => Buffer.alloc(1 << 20, 'x'),
  'that is a list': () => undefined,
};

async function damage(redis, key, change) {
  const record = Buffer.from(await waitFor(() => redis.command('GET', key), 'a record'), 'latin1');
  const bytes = change(record);
  if (bytes) return store(redis, key, bytes);
  return redis.pipeline([
    ['DEL', key],
    ['RPUSH', key, 'x'],
  ]);
}

for (const [name, change] of Object.entries(DAMAGE)) {
  test(`a record ${name} is a logged miss, and the id routes itself`, async (lab) => {
    const servers = await times(2, () => lab.scripted());
    const redis = await lab.redis();
    const options = { servers, redis: `${redis.url} timeout=5s` };
    const [first] = await lab.edges(1, options);
    const session = await initialize(first);
    const home = await session.whoami();
    await waitFor(() => redis.command('EXISTS', keyOf(session.id)), 'a record');

    // An edge that runs meanwhile might write the sound record back, or preload it.
    await first.kill();
    await damage(redis, keyOf(session.id), change);
    const [second] = await lab.edges(1, options);
    const answer = await session.call('whoami', {}, { via: second });
    assert.deepEqual(answer.value, home);
    await second.waitForLog(`${UNREADABLE}, session: ${(await answer.logged()).mcp_session}`);
    assert.deepEqual(await session.whoami({ via: second }), home);
    assert.deepEqual(second.errorLog(' is down'), []);
  });
}

test('records that cannot be read do not hold up the reaping of others', async (lab) => {
  const server = await lab.scripted();
  const redis = await lab.redis();
  const upstream = 'mcp_idle_timeout 2s;';
  const [edge] = await lab.edges(1, {
    servers: [server],
    redis: `${redis.url} timeout=5s`,
    upstream,
  });
  for (const change of Object.values(DAMAGE)) {
    await damage(redis, keyOf((await initialize(edge)).id), change);
  }

  const { session } = await (await initialize(edge)).whoami();
  await waitFor(() => server.deletes().some((exchange) => exchange.session === session));
  await waitFor(async () => (await redis.command('ZCARD', `${PREFIX}seen`)) === 0);
  assert.deepEqual(edge.errorLog(' is down'), []);
});

test('a session whose record died with its edge is served after the restart', async (lab) => {
  const redis = await lab.redis();
  const options = { servers: [await lab.scripted()], redis: `${redis.url} timeout=5s` };
  const [edge] = await lab.edges(1, options);
  const session = await initialize(edge);
  const home = await session.whoami();
  const opened = Date.now();
  await waitFor(() => redis.command('DEL', keyOf(session.id)), 'a record');

  // Redis knows of no loss, and the id is too old to be ahead of its record.
  await redis.command('HSET', `${PREFIX}meta`, 'epoch', opened - HOUR);
  await waitFor(() => Date.now() > opened + 5500, 'the id to age');
  await edge.kill();
  await edge.start();
  await edge.waitForLog('is up', 2);

  assert.deepEqual(await session.whoami(), home);
});
