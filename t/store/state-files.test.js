// The directory of mcp_state_path: who may use it, and what happens when it cannot be used.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { api, withAdmin } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  assertOutcome,
  freePort,
  initialize,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { nginxBinary, nginxConf, nginxEnv } from '../lib/nginx-conf.js';
import { Process } from '../lib/process.js';
import { recordFiles, stateDir, stateFiles } from '../lib/state.js';
import { accepts, listen } from '../lib/util.js';

const stateOf = async (edge, { id }) => (await api(edge, 'lookup', { id })).state;

const contents = (edge) => stateFiles(edge).map((file) => [file, fs.readFileSync(file, 'hex')]);

const arguments_ = (edge) => ['-p', `${edge.dir}/`, '-c', 'nginx.conf', '-e', edge.log];

const run = (edge, ...args) =>
  spawnSync(nginxBinary, [...arguments_(edge), ...args], { env: { ...process.env, ...nginxEnv } });

async function withSession(lab, options) {
  const edge = await lab.edge(withAdmin({ servers: [await lab.scripted()], ...options }));
  return { edge, session: await initialize(edge) };
}

/** Another nginx with the paths of this edge, whose configuration `edit` changes. */
async function twin(lab, edge, { port, edit = (text) => text, shell = '' }) {
  const ports = { port: port ?? (await freePort()), http2Port: await freePort() };
  const other = Object.create(edge, {
    port: { value: ports.port },
    http2Port: { value: ports.http2Port },
  });
  fs.writeFileSync(path.join(edge.dir, 'nginx.conf'), edit(nginxConf(other)));
  const command = ['-c', `${shell}\nexec "$0" "$@"`, nginxBinary, ...arguments_(edge)];
  const nginx = new Process('sh', command, { log: edge.log, env: nginxEnv });
  lab.closeFirst(() => nginx.kill());
  await nginx.until(() => accepts(other), 'the other nginx');
  await api(other, 'status'); // it listens before it handles signals
  const stop = () => {
    nginx.signal('SIGQUIT');
    return nginx.exited;
  };
  return { via: other, stop };
}

test('the directory and its files are private, and do not pile up', async (lab) => {
  const { edge } = await withSession(lab);
  for (let round = 0; round < 4; round++) await edge.restart();

  assert.equal(fs.statSync(stateDir(edge)).mode & 0o777, 0o700);
  assert.deepEqual(
    stateFiles(edge).map((file) => fs.statSync(file).mode & 0o777),
    Array(4).fill(0o600),
  );
});

test('nginx -t, -T and -s write nothing', async (lab) => {
  const { edge } = await withSession(lab);
  await edge.stop();
  const before = contents(edge);
  const runAll = () => [run(edge, '-t'), run(edge, '-T'), run(edge, '-s', 'reopen')];

  assert.equal(runAll()[0].status, 0);
  assert.deepEqual(contents(edge), before);
  fs.rmSync(stateDir(edge), { recursive: true });
  runAll();
  assert.equal(fs.existsSync(stateDir(edge)), false);
});

test('mcp_state_path names another directory, or none', async (lab) => {
  const { edge, session } = await withSession(lab, { http: 'mcp_state_path off;' });
  assert.equal(fs.existsSync(stateDir(edge)), false);

  await edge.reload({ http: 'mcp_state_path elsewhere/;' });
  await edge.restart();
  assert.equal(await stateOf(edge, session), 'live');
  assert.deepEqual(
    ['mcp', 'elsewhere'].map((name) => fs.existsSync(path.join(edge.dir, name))),
    [false, true],
  );
  for (const wrong of ['mcp_state_path "";', 'mcp_state_path a; mcp_state_path off;']) {
    assert.equal((await lab.checkConfig({ ...edge.options, http: wrong })).ok, false);
  }
});

test('with Redis, no directory is made', async (lab) => {
  const { edge } = await withSession(lab, { redis: await lab.redis() });
  await edge.stop();
  assert.equal(fs.existsSync(stateDir(edge)), false);
});

test('a start that fails loses nothing', async (lab) => {
  const { edge, session } = await withSession(lab);
  await edge.stop();
  edge.expectLog('[emerg]');

  const squatter = net.createServer();
  await listen(squatter, { port: edge.port, host: '127.0.0.1' });
  assert.equal(run(edge).status, 1);
  await new Promise((resolve) => squatter.close(resolve));

  // nginx writes its pid after the modules have started
  const pid = path.join(edge.dir, 'nginx.pid');
  fs.mkdirSync(pid);
  assert.equal(run(edge).status, 1);
  fs.rmdirSync(pid);

  await edge.start();
  assert.equal(await stateOf(edge, session), 'live');
});

const DAMAGE = {
  'is cut short': (bytes) => bytes.subarray(0, -60),
  'has a wrong bit': (bytes) => bytes.map((byte, at) => byte ^ (at === bytes.length - 60)),
};

for (const [what, damage] of Object.entries(DAMAGE)) {
  test(`a file that ${what} is used up to there, and set aside`, async (lab) => {
    const { edge, session: older } = await withSession(lab);
    const newer = await initialize(edge);
    await edge.stop();
    const [file] = recordFiles(edge);
    fs.writeFileSync(file, damage(fs.readFileSync(file)));

    await edge.start();
    assert.ok(fs.existsSync(`${file}.damaged`));
    assert.equal(await stateOf(edge, newer), 'live');
    assert.equal(await stateOf(edge, older), 'unknown');
    await assertOutcome(await older.call(), 'routed');
    await edge.restart();
    assert.equal(edge.errorLog(/\[error\] \d.*is damaged/).length, 1);
  });
}

test('a damaged secret is set aside, and a new one is kept', async (lab) => {
  const { edge, session } = await withSession(lab);
  await edge.stop();
  const [file] = stateFiles(edge, /secret$/);
  fs.writeFileSync(file, fs.readFileSync(file).fill(0, 30, 40));

  await edge.start();
  await edge.waitForLog(/\[error\].*secret" is damaged/);
  await assertNotFound(await session.call(), 'id_unknown_key');
  const next = await initialize(edge);
  await edge.restart();
  await assertOutcome(await next.call(), 'routed');
});

const UNUSABLE = {
  'cannot be created': (dir) => `${dir}/missing/mcp`,
  'is a symbolic link': (dir) => {
    fs.symlinkSync(dir, `${dir}.link`);
    return `${dir}.link/`;
  },
  'can be written by another user': (dir) => {
    fs.chmodSync(dir, 0o777);
    return dir;
  },
};

for (const [why, prepare] of Object.entries(UNUSABLE)) {
  test(`a directory that ${why} gets one warning`, async (lab) => {
    const dir = lab.directory('state');
    const { edge, session } = await withSession(lab, { http: `mcp_state_path ${prepare(dir)};` });
    await edge.reload();
    await assertOutcome(await session.call(), 'routed');
    assert.equal(await edge.stop(), true);

    const lines = edge.errorLog(/\[(warn|error|crit)\] \d/);
    assert.equal(lines.length, 1);
    assert.match(lines[0], new RegExp(`\\[warn\\].*mcp_state_path.*${why}`));
    assert.deepEqual(fs.readdirSync(dir), []);
  });
}

test('a file that cannot grow keeps the sessions that were used last', async (lab) => {
  const { edge, session: oldest } = await withSession(lab);
  await times(300, () => initialize(edge), 10);
  const newest = await initialize(edge);
  await edge.stop();
  for (const log of [edge.log, path.join(edge.dir, 'access.log')]) fs.truncateSync(log);

  const limited = await twin(lab, edge, { shell: "trap '' XFSZ; ulimit -f 64" });
  assert.equal(await limited.stop(), 0);
  await edge.waitForLog('could not save all records');
  await edge.start();
  assert.equal(await stateOf(edge, newest), 'live');
  assert.equal(await stateOf(edge, oldest), 'unknown');
  await assertOutcome(await oldest.call(), 'routed');
});

test('instances with one directory keep to their own records', async (lab) => {
  const http = `mcp_state_path ${lab.dir}/state;`;
  const [a, b] = await times(2, () => withSession(lab, { http }));
  await Promise.all([a.edge.stop(), b.edge.stop()]);

  for (const [own, other] of [
    [b, a],
    [a, b],
  ]) {
    await own.edge.start();
    const { sessions } = await api(own.edge, 'sessions');
    assert.equal(sessions.length, 1);
    assert.equal(await stateOf(own.edge, own.session), 'live');
    await assertNotFound(
      await other.session.call('whoami', {}, { via: own.edge }),
      'id_unknown_key',
    );
  }
});

test('so do two that run with the same paths', async (lab) => {
  const { edge, session } = await withSession(lab);
  edge.expectLog('nginx.pid" failed');
  const first = await twin(lab, edge, {});
  assert.equal((await session.call('whoami', {}, first)).status, 404);
  const theirs = await initialize(first.via);
  await first.stop();
  await edge.stop();

  const again = await twin(lab, edge, { port: first.via.port });
  assert.equal(await stateOf(again.via, theirs), 'live');
  assert.equal((await api(again.via, 'sessions')).sessions.length, 1);
  await edge.start();
  assert.equal(await stateOf(edge, session), 'live');
  await again.stop();
});

test('an nginx that starts while the last one shuts down takes over', async (lab) => {
  const { edge, session } = await withSession(lab, { location: 'mcp_keep_streams on;' });
  edge.expectLog('nginx.pid" failed');
  const stream = await session.listen();
  edge.process.signal('SIGQUIT');
  await edge.silent();

  const next = await twin(lab, edge, { port: edge.port });
  stream.close();
  await waitFor(async () => (await stateOf(next.via, session)) === 'live');
  await next.stop();
});

test('it works with master_process off', async (lab) => {
  const { edge } = await withSession(lab, { workers: 1 });
  await edge.stop();
  const single = { port: edge.port, edit: (text) => `${text}\nmaster_process off;` };
  const first = await twin(lab, edge, single);
  await initialize(first.via);
  await first.stop();

  await edge.start();
  assert.equal((await api(edge, 'sessions')).sessions.length, 2);
});
