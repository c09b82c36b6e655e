// Loaded ahead of supergateway, which has no option for its address and stops when stdin ends.
import net from 'node:net';

const { listen } = net.Server.prototype;

net.Server.prototype.listen = function onLoopback(port, callback) {
  return listen.call(this, port, '127.0.0.1', callback);
};

process.stdin.resume = () => process.stdin;
process.on('disconnect', () => process.exit());
