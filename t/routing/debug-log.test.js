// docs/troubleshooting.md, "Following a session in the debug log".
import { assert, initialize, needsBuild, test, waitFor } from '../lib/harness.js';
import { readLines } from '../lib/util.js';

test('the debug log follows a session, without its secrets', needsBuild('debug'), async (lab) => {
  const server = await lab.typescript();
  const file = lab.file('debug.log', '');
  const edge = await lab.edge({
    servers: [server],
    redis: (await lab.redis()).patient,
    http: `error_log ${file} debug_http;`,
    upstream: 'mcp_recover on; mcp_idle_timeout 2s ignore_streams;',
    location: 'mcp_remember_headers Authorization;',
    log: ['mcp_session'],
  });
  const session = await initialize(edge, { token: 'the-credential' });
  const { session: first } = await session.whoami();
  await server.control('forget', { session: first });
  const { mcp_session: label } = await (await session.call()).logged();
  const { session: second } = await session.whoami();
  await session.listen();

  const own = () => readLines(file).filter((line) => /\[debug\] \S+ (\*\d+ )?mcp /.test(line));
  const story = () =>
    own()
      .filter((line) => line.endsWith(`session: ${label}`))
      .join('\n');
  await waitFor(() => /DELETE[^]*request got 200/.test(story()), "the reaper's DELETE");

  const steps = [
    'creates a session on',
    'zone lookup: hit',
    `routes to "${server.address}"`,
    'request state: forwarded',
    'knows the token by its fingerprint',
    'server sent a result',
    'fails over from .*: lost',
    'redis script LOCK',
    'replay state: initialize',
    'detached request: POST',
    'replay state: committing',
    'request outcome: recovered',
    'stream state: relaying',
    'detached request: DELETE',
  ];
  steps.reduce((rest, step) => {
    assert.match(rest, new RegExp(step));
    return rest.slice(rest.search(step));
  }, story());

  for (const secret of [session.id, first, second, 'the-credential']) {
    assert.ok(!own().join('\n').includes(secret));
  }
});

test('workers serve while nginx logs their timers', needsBuild('debug'), async (lab) => {
  const file = lab.file('debug.log', '');
  const edge = await lab.edge({
    servers: [await lab.typescript()],
    redis: (await lab.redis()).patient,
    main: `error_log ${file} debug;`,
  });
  const session = await initialize(edge);
  await session.listen();
  await session.whoami();
  await waitFor(() => readLines(file).some((line) => line.includes('event timer del')), 'a timer');
  assert.equal((await session.delete()).status, 200);
});
