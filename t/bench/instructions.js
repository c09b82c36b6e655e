// Instructions and simulated cache misses of an nginx worker for each request, by callgrind.
// They show steps that are smaller than the noise of CPU time. PROFILES keeps its files.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { AFFINITY, requireRouted, startPair } from './lib/match.js';
import { calls, run, wrk } from './lib/rig.js';

// The last level stands for a core's own cache, most of which the kernel and the peers use.
const CALLGRIND = [
  'valgrind',
  '--quiet',
  '--tool=callgrind',
  '--instr-atstart=no',
  '--cache-sim=yes',
  '--I1=32768,8,64',
  '--D1=32768,8,64',
  '--LL=524288,8,64',
];

async function count(proxy, words, name) {
  const worker = String(proxy.process.pid);
  const control = (flag) => execFileSync('callgrind_control', [flag, worker], { stdio: 'pipe' });
  await wrk(proxy, words, { seconds: 8 }); // so that each session has had a call
  control('--instr=on');
  await wrk(proxy, words, { seconds: 2 });
  control('--zero');
  const { requests } = await wrk(proxy, words, { seconds: 8 });
  control('--dump');
  control('--instr=off');

  const file = path.join(proxy.dir, `callgrind.${worker}.1`);
  if (process.env.PROFILES) fs.copyFileSync(file, `${process.env.PROFILES}/${name}.${requests}`);
  const totals = /^totals: (.*)/m.exec(fs.readFileSync(file, 'utf8'))[1].split(' ');
  const [instructions, , , code, reads, writes, ...last] = totals.map((n) => n / requests);
  return { instructions, first: code + reads + writes, last: last.reduce((a, b) => a + b) };
}

const counted = (options, words) => async (lab, name) => {
  const wrapper = ({ dir }) => [...CALLGRIND, `--callgrind-out-file=${dir}/callgrind.%p`];
  const directives = `mcp_idle_timeout 1d; ${options.directives ?? ''}`;
  const pair = await startPair(lab, { ...options, directives, wrapper, timeout: '20s' });
  const plain = await count(pair[0], words(pair[0]), `${name}.plain`);
  const edge = await count(pair[1], words(pair[1]), `${name}.module`);
  await requireRouted(pair[1]);
  const show = (key) => `${Math.round(edge[key])} against ${Math.round(plain[key])}`;
  console.log(
    `${name.padEnd(24)} instructions ${show('instructions')}; ` +
      `misses: first level ${show('first')}, last level ${show('last')}`,
  );
};

await run({
  json: counted({}, calls()),
  sse: counted({ sse: true }, calls()),
  'no-token': counted({ token: 0 }, calls()),
  sessionless: counted({ sessions: 0 }, () => ['sessionless']),
  'sessionless-affinity': counted({ ...AFFINITY, sessions: 0 }, () => ['sessionless']),
  'whole-session': counted({ sessions: 0 }, () => ['whole']),
});
