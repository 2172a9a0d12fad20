//! What carries labels, and how they spread. Nothing here takes a label away.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::labels::Labels;

/// Held while labels spread, so that nobody who has added one goes on before it has reached everything.
static SPREADING: Mutex<()> = Mutex::new(());

/// All that a conversation could take on here. A client that loses an agent's response halfway assumes these.
pub(crate) fn at_most(deployment: &Deployment) -> Labels {
    let programs = deployment.programs.values().map(|program| program.labels);
    let upstreams = deployment.upstreams.values().map(|upstream| upstream.all_labels());
    let volumes = deployment.volumes.values().map(|volume| volume.labels);
    programs.chain(upstreams).chain(volumes).fold(Labels::NONE, |all, more| all | more).carried()
}

/// A conversation, a call, a sandbox or a volume.
#[derive(Default)]
pub(crate) struct Carrier(Mutex<State>);

#[derive(Default)]
struct State {
    labels: Labels,
    /// Where its data can go.
    flows: Vec<Weak<Target>>,
    alarm: Option<Box<dyn FnOnce() + Send>>,
}

/// Counted apart from the carrier, so that a flow can end while that lives.
struct Target(Arc<Carrier>);

/// Labels pass from one carrier to another for as long as this is kept.
pub(crate) struct Flow {
    _target: Arc<Target>,
}

impl Carrier {
    pub(crate) fn with(labels: Labels) -> Arc<Self> {
        Arc::new(Self(State { labels: labels.carried(), ..State::default() }.into()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds a carrier")
    }

    pub(crate) fn labels(&self) -> Labels {
        self.state().labels
    }

    pub(crate) fn take_on(self: &Arc<Self>, labels: Labels) {
        let labels = labels.carried();
        if labels.is_empty() {
            return;
        }
        let _spreading = SPREADING.lock().expect("no panic spreads labels");
        let mut next = vec![self.clone()];
        while let Some(carrier) = next.pop() {
            let mut state = carrier.state();
            if state.labels | labels != state.labels {
                state.labels |= labels;
                next.extend(state.flows.iter().filter_map(Weak::upgrade).map(|target| target.0.clone()));
                let restrains = state.labels.restrains();
                let alarm = state.alarm.take_if(|_| restrains);
                drop(state);
                alarm.into_iter().for_each(|alarm| alarm());
            }
        }
    }

    /// Runs `alarm` when this comes to have both labels, before their data can arrive. It must spread no label itself.
    pub(crate) fn when_restrained(&self, alarm: impl FnOnce() + Send + 'static) {
        self.state().alarm = Some(Box::new(alarm));
    }

    pub(crate) fn flow_into(&self, target: &Arc<Self>) -> Flow {
        let flow = Arc::new(Target(target.clone()));
        let labels = {
            let mut state = self.state();
            state.flows.retain(|flow| flow.strong_count() > 0);
            state.flows.push(Arc::downgrade(&flow));
            state.labels
        };
        target.take_on(labels);
        Flow { _target: flow }
    }

    pub(crate) fn join(self: &Arc<Self>, other: &Arc<Self>) -> [Flow; 2] {
        [self.flow_into(other), other.flow_into(self)]
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::labels::Label;

    use super::*;

    #[test]
    fn labels_follow_the_flows_that_stand_and_only_their_way() {
        let [a, b, c, read_only] = [Labels::NONE; 4].map(Carrier::with);
        let (_ab, bc, _read) = (a.join(&b), b.join(&c), read_only.flow_into(&a));
        c.take_on([Label::Private, Label::Outward].into_iter().collect());
        assert_eq!((a.labels(), read_only.labels()), (Label::Private.into(), Labels::NONE));
        drop(bc);
        read_only.take_on(Label::Untrusted.into());
        assert!(b.labels().restrains() && !c.labels().restrains());
    }
}
