//! Where a volume comes from. Pods and PersistentVolumes write this with the same fields.

use berth_core::model::{Handle, Name, Volume};
use serde::{Deserialize, de::IgnoredAny};

const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const AZURE: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const PORTWORX: &str = "pxd.portworx.com";
const VSPHERE: &str = "csi.vsphere.vmware.com";

/// The CSI driver that has taken over from an in-tree provisioner, or else the name itself.
pub fn csi_driver(provisioner: &str) -> &str {
    match provisioner {
        "kubernetes.io/aws-ebs" => EBS,
        "kubernetes.io/gce-pd" => GCE,
        "kubernetes.io/azure-disk" => AZURE,
        "kubernetes.io/cinder" => CINDER,
        "kubernetes.io/portworx-volume" => PORTWORX,
        other => other,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    name: Name,
    persistent_volume_claim: Option<Box<Details>>,
    ephemeral: Option<IgnoredAny>,
    csi: Option<Box<Details>>,
    aws_elastic_block_store: Option<Box<Details>>,
    gce_persistent_disk: Option<Box<Details>>,
    azure_disk: Option<Box<Details>>,
    cinder: Option<Box<Details>>,
    portworx_volume: Option<Box<Details>>,
    vsphere_volume: Option<Box<Details>>,
    iscsi: Option<Box<Details>>,
    rbd: Option<Box<Details>>,
}

/// The fields of all the sources together. Each has its own word for a volume's identity.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    #[serde(alias = "claimName", alias = "volumeHandle", alias = "volumeID", alias = "pdName")]
    #[serde(alias = "diskURI", alias = "volumePath", alias = "iqn", alias = "image")]
    id: Name,
    driver: Name,
    read_only: bool,
    monitors: Vec<Name>,
    pool: Name,
}

impl Source {
    /// For a PersistentVolume.
    pub fn handle(&self) -> Option<Handle> {
        let csi = self.csi.as_ref().map(|csi| Handle { driver: csi.driver.clone(), id: csi.id.clone() });
        csi.or_else(|| self.in_tree_handle())
    }

    /// For a pod's volume.
    pub fn volumes(&self, pod: &Name) -> impl Iterator<Item = Volume> + use<> {
        let named = self
            .persistent_volume_claim
            .as_ref()
            .map(|claim| Volume::Claim { name: claim.id.clone(), ephemeral: false });
        let ephemeral = self
            .ephemeral
            .map(|_| Volume::Claim { name: format!("{pod}-{}", self.name).into(), ephemeral: true });
        [named, ephemeral, self.disk(), self.in_tree_handle().map(Volume::Attachable)].into_iter().flatten()
    }

    fn in_tree_handle(&self) -> Option<Handle> {
        let sources = [
            (EBS, &self.aws_elastic_block_store),
            (GCE, &self.gce_persistent_disk),
            (AZURE, &self.azure_disk),
            (CINDER, &self.cinder),
            (PORTWORX, &self.portworx_volume),
            (VSPHERE, &self.vsphere_volume),
        ];
        sources
            .into_iter()
            .find_map(|(driver, disk)| Some(Handle { driver: driver.into(), id: disk.as_ref()?.id.clone() }))
    }

    /// A disk that two pods on one node may not both write to.
    fn disk(&self) -> Option<Volume> {
        let sources = [
            ("ebs", &self.aws_elastic_block_store),
            ("gce", &self.gce_persistent_disk),
            ("iscsi", &self.iscsi),
            ("rbd", &self.rbd),
        ];
        let (kind, disk) = sources.into_iter().find_map(|(kind, disk)| Some((kind, disk.as_ref()?)))?;
        let identities = match kind {
            // Two images are the same if their clusters have any monitor in common.
            "rbd" => disk
                .monitors
                .iter()
                .map(|monitor| format!("rbd {monitor} {} {}", disk.pool, disk.id).into())
                .collect(),
            _ => vec![format!("{kind} {}", disk.id).into()],
        };
        // An EBS volume cannot be shared even for reading.
        Some(Volume::Disk { identities, read_only: disk.read_only && kind != "ebs" })
    }
}
